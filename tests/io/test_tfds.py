import importlib
import io
import json
import sys
from types import SimpleNamespace

import pytest
from PIL import Image

from hierjax import InputError
from hierjax.io import tfds


@pytest.fixture
def coco_categories(monkeypatch):
    """What is read of a builder that, like TFDS's own, numbers COCO's classes from 0 to 79."""
    image = io.BytesIO()
    Image.new("RGB", (8, 8)).save(image, "png")
    record = {"image": image.getvalue(), "objects": {"bbox": [[0, 0, 1, 1]], "label": [79]}}
    monkeypatch.setattr(tfds, "open_split", lambda builder, split: [record])
    objects = {"bbox": None, "label": SimpleNamespace(names=list(map(str, range(80))))}
    builder = SimpleNamespace(name="coco", info=SimpleNamespace(features={"objects": objects}))
    return [category["id"] for category in tfds.read_boxes(builder, "train").categories]


def test_coco_keeps_its_own_category_ids(coco_categories):
    assert (coco_categories[0], coco_categories[11], coco_categories[79]) == (1, 13, 90)


def test_they_are_those_of_cocos_own_file(coco_categories, shared):
    document = json.loads(
        (shared / "data/coco-mini/annotations/instances_val2017.json").read_text()
    )
    assert coco_categories == [category["id"] for category in document["categories"]]


@pytest.mark.parametrize(
    ("package", "code", "advice"),
    [
        ("tensorflow", "import numpy; numpy.removed_name", r"removed_name.*'numpy<2\.6'"),
        ("tensorflow_metadata", "raise RuntimeError('old protobuf')", r"protobuf.*!=1\.21\.0"),
        ("some_codec", None, "No module named.*Install"),
    ],
)
def test_a_package_that_cannot_be_imported_is_named(monkeypatch, tmp_path, package, code, advice):
    def builder(name, version):
        try:
            importlib.import_module(package)
        except Exception as error:
            raise RuntimeError(f"Failed to construct {name}") from error

    monkeypatch.setattr("tensorflow_datasets.builder", builder)
    if code:
        (tmp_path / f"{package}.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, package, raising=False)
    with pytest.raises(InputError, match=f"TFDS needs {package}, .*{advice}"):
        tfds.open_builder("cifar100")


def test_a_file_that_the_package_lacks_is_named(monkeypatch):
    import tensorflow_datasets

    missing = tensorflow_datasets.core.tfds_path("image_classification/no_such_labels.txt")
    monkeypatch.setattr("tensorflow_datasets.builder", lambda name, version: missing.read_text())
    with pytest.raises(InputError, match=r"package lacks the file no_such_labels\.txt"):
        tfds.open_builder("i_naturalist2021")


def test_only_an_unknown_name_is_blamed_on_the_name(monkeypatch, tmp_path):
    monkeypatch.setattr("tensorflow_datasets.core.utils.gcs_utils._is_gcs_disabled", True)
    monkeypatch.setattr("tensorflow_datasets.core.constants.DATA_DIR", str(tmp_path))
    with pytest.raises(InputError, match="TFDS has no data set 'cifar1000'"):
        tfds.open_builder("cifar1000")
