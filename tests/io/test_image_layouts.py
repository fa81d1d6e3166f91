import contextlib
import csv
import http.client
import io
import json
import random
import shutil
import warnings
from collections import Counter
from unittest import mock

import numpy as np
import pytest
from PIL import Image

from hierjax import InputError
from hierjax.config.classification import ImageDataConfig
from hierjax.io.images.layouts import read_image_splits
from tests.photos import COLOURS, write_class_folders
from tests.splits import open_splits


def census(root, **options):
    """How many images of each class either split holds. Each must have its class's colour."""
    counts = []
    for split in open_splits(ImageDataConfig(path=str(root), **options)):
        counts.append(Counter())
        for image, label in map(split.source.read, split.indices):
            name = split.source.names[label]
            np.testing.assert_allclose(np.mean(image, axis=(0, 1)), COLOURS[name], atol=15)
            counts[-1][name] += 1
    return counts


def solid(name):
    return np.full((4, 4, 3), COLOURS[name], np.uint8)


def test_class_folders_with_a_validation_split(photos):
    train, val = census(photos)
    assert (train, val.total()) == (dict.fromkeys(COLOURS, 10), 21)


def test_class_folders_alone_get_a_hold_out(photos):
    assert census(photos / "train") == [dict.fromkeys(COLOURS, 8), dict.fromkeys(COLOURS, 2)]


def test_folders_as_people_keep_them(photos, tmp_path):
    shutil.copytree(photos / "train", tmp_path / "Train")
    shutil.copytree(photos / "val", tmp_path / "Validation")
    oak = tmp_path / "Train" / "oak"
    for junk in (".DS_Store", "._oak2.png", "Thumbs.db", "notes.txt"):
        (oak / junk).write_text("junk")
    (tmp_path / "Train" / ".ipynb_checkpoints").mkdir()
    (oak / "trip").mkdir()
    Image.fromarray(solid("oak")).save(oak / "trip" / "IMG_1.JPG")
    train, val = census(tmp_path)
    assert (train["oak"], val.total()) == (11, 21)
    (oak / "IMG_2.HEIC").write_text("a photo")
    with pytest.raises(InputError, match=r"1 file.*IMG_2\.HEIC.*Convert"):
        census(tmp_path)


def test_folders_within_classes_are_named_as_left_out(photos, tmp_path, caplog):
    for place, name in enumerate(COLOURS):
        shutil.copytree(photos / "train" / name, tmp_path / f"group{place % 2}" / name)
    with caplog.at_level("INFO", "hierjax"):
        train, _ = read_image_splits(ImageDataConfig(path=str(tmp_path)))
    assert train.names == ["group0", "group1"]
    assert f"the names of {len(COLOURS)} folders within classes, as group0/" in caplog.text


def test_a_class_called_train_is_no_split(tmp_path):
    write_class_folders(tmp_path, 20, colours={"car": (0, 0, 0), "train": (9, 9, 9)})
    assert open_splits(ImageDataConfig(path=str(tmp_path)))[0].source.names == ["car", "train"]


@pytest.mark.parametrize(
    "listing",
    [
        "train/oak/oak2.png\ntrain/crow/crow0.png\n",
        "\ufefftrain\\oak\\oak2.png\r\n\r\ntrain\\crow\\crow0.png\r\n",
        "My split\nlabel;file\noak;train/oak/oak2.png\ncrow;train/crow/crow0.png\n",
        "id,file,Label,note\n1,oak38.png,oak,blurred\n2,crow36.png,crow,\n",
        "oak38.png,oak\ncrow36.png,crow\n",
        "oak38.png oak\ncrow36.png crow\n",
    ],
)
def test_a_list_of_files_is_a_split(photos, tmp_path, listing):
    (tmp_path / "list.csv").write_bytes(listing.encode())
    _, listed = census(photos, eval_split=str(tmp_path / "list.csv"), keep_copies=True)
    assert listed == {"oak": 1, "crow": 1}


@pytest.mark.parametrize(
    ("listing", "message"),
    [
        ("oak38.png\nlost.png\n", "line 2: the image 'lost.png' is not under"),
        ("oak2.png\n", "could be"),
        ("oak38.png,oak\noak34.png,oak, red\n", "line 2 does not have the same cells"),
        ("file,split\noak38.png,train\n", "which column"),
    ],
)
def test_a_list_that_is_unclear_is_refused(photos, tmp_path, listing, message):
    (tmp_path / "list.txt").write_text(listing)
    with pytest.raises(InputError, match=message):
        census(photos, eval_split=str(tmp_path / "list.txt"))


def test_a_list_per_class_is_a_split(photos, tmp_path):
    (tmp_path / "oak.txt").write_text("oak34.png\noak38.png\n")
    (tmp_path / "pine.txt").write_text("pine39.png\n")
    assert census(photos, train_split=str(tmp_path))[0] == {"oak": 2, "pine": 1}


def test_the_inaturalist_challenge_json(photos, tmp_path):
    data = {
        "categories": [{"id": 7, "name": "crow"}, {"id": 2, "name": "oak"}],
        "images": [
            {"id": 5, "file_name": "train/oak/oak2.png"},
            {"id": 9, "file_name": "val/crow/crow0.png"},
        ],
        "annotations": [{"image_id": 9, "category_id": 7}, {"image_id": 5, "category_id": 2}],
    }
    path = tmp_path / "train2019.json"
    path.write_text(json.dumps(data))
    assert census(photos, train_split=str(path))[0] == {"oak": 1, "crow": 1}
    data["annotations"][1]["category_id"] = 3
    path.write_text(json.dumps(data))
    with pytest.raises(InputError, match="annotation 1 names the category 3"):
        census(photos, train_split=str(path))


def test_shards_with_numbers_or_names(tmp_path):
    (tmp_path / "train").mkdir()
    for shard in "ab":
        np.savez(
            tmp_path / "train" / f"{shard}.npz",
            images=[solid("pine"), solid("crow")],
            labels=[0, 1],
        )
    np.savez(tmp_path / "val.npz", images=[solid("crow")], labels=["crow"])
    with pytest.raises(InputError, match=r"classes\.txt"):
        census(tmp_path)
    (tmp_path / "classes.txt").write_text("pine\ncrow\n")
    assert census(tmp_path, keep_copies=True) == [{"pine": 2, "crow": 2}, {"crow": 1}]
    np.savez(tmp_path / "val.npz", images=[solid("crow")], labels=[2])
    with pytest.raises(InputError, match=r"val\.npz has the label 2"):
        census(tmp_path)


def test_a_prepared_tfds_data_set_by_folder_and_by_name(tmp_path, monkeypatch):
    import tensorflow_datasets as tfds

    # Whatever its default, TFDS must not look for a prepared copy in its public bucket.
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path))

    class TinyColours(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {
                "photo": tfds.features.Image(),
                "kind": tfds.features.ClassLabel(names=list(COLOURS)),
            }
            return tfds.core.DatasetInfo(
                builder=self,
                features=tfds.features.FeaturesDict(features),
                supervised_keys=("photo", "kind"),
            )

        def _split_generators(self, manager):
            return {"train": self._generate_examples(20), "test": self._generate_examples(4)}

        def _generate_examples(self, count):
            for number in range(count):
                name, file = list(COLOURS)[number % 4], io.BytesIO()
                Image.fromarray(solid(name) + np.uint8(number // 4 + 8 * (count < 20))).save(
                    file, "png"
                )
                yield number, {"photo": io.BytesIO(file.getvalue()), "kind": name}

    by_name = census("", dataset="tiny_colours", eval_split="test")
    assert by_name == [dict.fromkeys(COLOURS, 5), dict.fromkeys(COLOURS, 1)]
    prepared = tmp_path / "tiny_colours" / "1.0.0"
    assert census(prepared) == [dict.fromkeys(COLOURS, 4), dict.fromkeys(COLOURS, 1)]
    with pytest.raises(InputError, match="no split 'val'"):
        census(prepared, eval_split="val")


def labels_of(root, **options):
    source = read_image_splits(ImageDataConfig(path=str(root), **options))[0]
    return [source.names[label] if label >= 0 else None for label in source.all_labels()]


@pytest.mark.parametrize("labels", [[1, -100, 0], ["1", "-100", "0"], ["1", "-100.0", "0"]])
def test_minus_100_is_no_label(tmp_path, labels):
    np.savez(tmp_path / "train.npz", images=[solid("oak")] * 3, labels=labels)
    (tmp_path / "classes.txt").write_text("0\n1\n")
    assert labels_of(tmp_path) == ["1", None, "0"]


def test_a_split_in_two_layouts_that_differ_needs_the_format(tmp_path):
    write_class_folders(tmp_path / "train", 4)
    image = next(tmp_path.glob("train/oak/*"))
    (tmp_path / "train.csv").write_text(f"file,label\n{image.name},elm\n")
    with pytest.raises(InputError, match=r"train\.csv as list differ.*'oak' and 'elm'.*format="):
        labels_of(tmp_path)
    assert sorted(labels_of(tmp_path, format="folders")) == sorted(COLOURS)
    assert labels_of(tmp_path, format="list") == ["elm"]
    with pytest.raises(InputError, match=r"(?s)no split 'train'.*\.npz"):
        labels_of(tmp_path, format="shards")


@pytest.mark.parametrize(
    ("listing", "message"),
    [
        (
            "file,label,set\na.png,oak,train\nb.png,oak,test\nc.png,oak,\n",
            "'set' gives each .* but ''",
        ),
        ("a.png,oak\na.png,elm\n", "as 'oak' and as 'elm'"),
    ],
)
def test_a_list_that_would_train_on_the_wrong_rows_is_refused(tmp_path, listing, message):
    for name, text in {"a.png": "", "b.png": "", "c.png": "", "train.csv": listing}.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        labels_of(tmp_path)


def test_a_random_list_reads_back_and_a_spoilt_one_gives_at_most_an_input_error(tmp_path):
    files = ["1.png", "label.jpg", "a b.JPG", "x;y.ppm", "0.5.jfif", "file.png"]
    names = ["label", "file", "1", "007", "a, b", "NA", "class", "x.png y", "0"]
    for name in files:
        (tmp_path / name).touch()
    for seed in range(300):
        rng = random.Random(seed)
        rows = [[file, rng.choice(names)] for file in rng.sample(files, rng.randint(1, 6))]
        top = rng.choice([[], [["Image", "LABEL"]], [["My photos"], [], ["path", "class"]]])
        step, stream = rng.choice([1, -1]), io.StringIO()
        writer = csv.writer(stream, delimiter=rng.choice(",;\t"), quoting=csv.QUOTE_ALL)
        writer.writerows(row[::step] for row in top + rows)
        (tmp_path / "train.csv").write_text(text := stream.getvalue())
        assert labels_of(tmp_path) == [name for _, name in rows], text
        place = rng.randrange(len(text))
        junk = rng.choice(["", '"', "\n", ",", "\0", "#", "/" * 3, "x" * 300])
        (tmp_path / "train.csv").write_text(text[:place] + junk + text[place + rng.randrange(9) :])
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(InputError):
            labels_of(tmp_path)


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (http.client.IncompleteRead(b"half"), "could not provide 'big'.*try again"),
        (AssertionError("Manual directory /m is empty.\nGet a.tar"), r"by itself.*Get a\.tar"),
    ],
)
def test_a_data_set_that_tfds_cannot_fetch_gets_a_message(monkeypatch, error, message):
    builder = mock.Mock(**{"is_prepared.return_value": False})
    builder.download_and_prepare.side_effect = error
    monkeypatch.setattr("tensorflow_datasets.builder", lambda name: builder)
    with pytest.raises(InputError, match=message):
        census("", dataset="big")


@pytest.mark.parametrize(
    ("folder", "message"), [("absent", "local folder"), (".", "no class folders")]
)
def test_a_wrong_folder_is_named(tmp_path, folder, message):
    with pytest.raises(InputError, match=message):
        census(tmp_path / folder)


def test_lists_that_spell_a_number_in_two_ways_mean_one_class(tmp_path):
    for split, labels in [("train", ["1", "2"]), ("val", ["1.0", "2.0"])]:
        for label in labels:
            Image.new("L", (2, 2)).save(tmp_path / f"{label}.png")
        (tmp_path / f"{split}.csv").write_text("\n".join(f"{n}.png,{n}" for n in labels))
    train, val = read_image_splits(ImageDataConfig(path=str(tmp_path)))
    assert train.names == val.names == ["1", "2"]
