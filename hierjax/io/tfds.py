"""TensorFlow Datasets by random access, which needs no TensorFlow once prepared."""

import functools
import os
import sys
import traceback
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from hierjax.errors import InputError, suggest
from hierjax.io.boxes.annotations import AnnotationBuilder, Annotations, finite_numbers, numbered
from hierjax.io.images.image_files import upright_size
from hierjax.paths import absolute

if TYPE_CHECKING:
    from tensorflow_datasets.core import DatasetBuilder

Records = Sequence[Mapping[str, Any]]  # Each data set has features of its own.

_COCO_IDS = sorted(set(range(1, 91)) - {12, 26, 29, 30, 45, 66, 68, 69, 71, 83})
_CROWD_FIELDS = ("is_crowd", "is_difficult")
_REMEDIES = {
    "tensorflow": "Run `pip install tensorflow-cpu 'numpy<2.6'`",
    "tensorflow_metadata": "Run `pip install 'tensorflow-metadata!=1.21.0'`",
}


def is_prepared(path: str) -> bool:
    """Whether `path` is the folder of one prepared data set, such as `cifar100/3.0.2`."""
    return (absolute(path) / "dataset_info.json").exists()


def open_builder(name: str, path: str = "") -> "DatasetBuilder":
    """The data set prepared in `path`, or else the one called `name`, downloaded if need be."""
    try:
        import tensorflow_datasets as tfds  # Slow to import, and most runs do without.

        if path:
            return tfds.builder_from_directory(absolute(path))
        # Given a version, TFDS reads prepared files without the builder, which may need TensorFlow.
        builder = tfds.builder(name, **{} if ":" in name else {"version": "*.*.*"})
        if not builder.is_prepared():
            builder.download_and_prepare(file_format="array_record")
    except Exception as error:  # Its builders and their HTTP clients share no kind of error.
        raise InputError(_explain(error, path or name)) from error
    return builder


def _explain(error: BaseException, name: str) -> str:
    """Why TFDS failed, from the first error in the chain, and what helps."""
    chain = [error]
    while chain[-1].__cause__:
        chain.append(chain[-1].__cause__)
    first = chain[-1]
    cause = " ".join(str(first).split()) or type(first).__name__
    instead = "point config.data.path at the data"
    importing = [
        frame.f_globals["__name__"].partition(".")[0]
        for link in chain
        for frame, _ in traceback.walk_tb(link.__traceback__)
        if frame.f_code.co_name == "<module>"
    ]
    if importing or isinstance(first, ImportError):
        package = (importing or [getattr(first, "name", None) or "a package"])[0]
        remedy = _REMEDIES.get(package, "Install or repair it")
        return (
            f"For {name!r}, TFDS needs {package}, which cannot be imported ({cause:.300}). "
            f"{remedy}, or {instead}."
        )
    installed = os.path.dirname(sys.modules["tensorflow_datasets"].__file__ or "")
    if isinstance(first, FileNotFoundError) and str(first.filename).startswith(installed):
        return (
            f"The installed TFDS cannot prepare {name!r}: its package lacks the file "
            f"{os.path.basename(first.filename)}. Fetch the data yourself, and {instead}."
        )
    if type(first).__name__ == "DatasetNotFoundError":
        return f"TFDS has no data set {name!r}. Check the name, or {instead}."
    if "manual" in cause.lower():
        return (
            f"TFDS cannot download {name!r} by itself. Fetch its files as it says, or {instead}. "
            f"It says: {cause}"
        )
    return (
        f"TFDS could not provide {name!r} ({type(first).__name__}: {cause:.300}). If a download "
        f"failed, try again. Otherwise {instead}."
    )


def open_split(builder: "DatasetBuilder", split: str, *, image_key: str = "image") -> Records:
    """The records of `split` by index. Images stay bytes, for `load_image` to decode."""
    import tensorflow_datasets as tfds

    splits = list(builder.info.splits)
    if split.partition("[")[0] not in splits and "+" not in split:
        raise InputError(
            f"{builder.name} has no split {split!r}. It has {', '.join(splits)}."
            + suggest(split, splits)
        )
    if builder.info.file_format != tfds.core.FileFormat.ARRAY_RECORD:
        raise InputError(
            f"{builder.data_dir} was not prepared for random access. Prepare it in another "
            "TFDS_DATA_DIR with file_format='array_record'."
        )
    return builder.as_data_source(split, decoders={image_key: tfds.decode.SkipDecoding()})


def read_boxes(builder: "DatasetBuilder", split: str) -> Annotations:
    """The boxes of a split. It reads every record once, and decodes no image."""
    features = builder.info.features
    if "objects" not in features or not {"bbox", "label"} <= set(features["objects"].keys()):
        raise InputError(f"{builder.name} has no boxes: it lacks objects/bbox or objects/label.")
    records = open_split(builder, split)
    source = f"{builder.name} ({split})"
    annotations = AnnotationBuilder(source)
    for index in range(len(records)):
        record = records[index]
        width, height = upright_size(record["image"])
        picture = functools.partial(_image_bytes, records, index)
        image = annotations.add_image(int(record.get("image/id", index)), picture, (width, height))
        objects = record["objects"]
        for row, (box, label) in enumerate(zip(objects["bbox"], objects["label"], strict=True)):
            y0, x0, y1, x1 = finite_numbers(list(box), 4, f"{source}, record {index}: bbox")
            annotations.add_box(
                image,
                int(label),
                (x0 * width, y0 * height, (x1 - x0) * width, (y1 - y0) * height),
                area=float(objects["area"][row]) if "area" in objects else None,
                crowd=any(objects[name][row] for name in _CROWD_FIELDS if name in objects),
            )
    categories = numbered(features["objects"]["label"].names)
    if builder.name == "coco" and len(categories) == len(_COCO_IDS):  # TFDS drops COCO's own ids.
        categories = [c | {"id": coco_id} for c, coco_id in zip(categories, _COCO_IDS, strict=True)]
    return annotations.build(categories, format="tfds")


def _image_bytes(records: Records, index: int) -> bytes:
    return records[index]["image"]
