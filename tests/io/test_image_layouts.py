"""Folders of images in every layout: the right classes, or a refusal whose flags lead to them."""

import contextlib
import csv
import gzip
import http.client
import io
import json
import os
import random
import shlex
from collections import Counter
from unittest import mock

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from PIL import Image

import hierjax as hj
from hierjax import InputError
from hierjax.config.classification import ImageDataConfig
from hierjax.io.images.layouts import read_image_labels, read_image_splits
from hierjax.io.images.shard_layout import shards_of
from hierjax.io.resolve import Ambiguous
from hierjax.io.taxonomies.loading import TaxonomySource
from tests.photos import COLOURS
from tests.splits import open_splits

PATHS = [("bird", "crow"), ("bird", "owl"), ("bird", "other"), ("fish", "cod"), ("fish", "other")]
PATHS += [("car", "train"), ("car", "7"), ("car", "label")]
TAXONOMY = TaxonomySource(hj.Hierarchy.from_paths(PATHS, classes="file"))
BIRD_OTHER, FISH_OTHER = "other (bird)", "other (fish)"


def write(root, files):
    """`files` has each file's text or JSON. Under "", it lists empty files, such as images."""
    for name, content in (dict.fromkeys(files.get("", "").split(), "") | files).items():
        if name:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            text = content if isinstance(content, str) else json.dumps(content)
            if name.endswith(".parquet"):
                pyarrow.parquet.write_table(pyarrow.Table.from_pylist(content), root / name)
            elif name.endswith(".npz"):
                np.savez(root / name, features=np.ones((len(content), 2)), labels=content)
            else:
                pack = gzip.compress if name.endswith(".gz") else bytes
                (root / name).write_bytes(pack(text.encode()))


def read(root, **settings):
    """Of each split, every image with the taxonomy's name for its class."""
    splits = read_image_splits(ImageDataConfig(path=str(root), **settings), TAXONOMY)
    index, found = TAXONOMY.select().labels, []
    for split in filter(None, splits):
        names = [*(index.names[node] for node in index.nodes(split.names)), None]
        images = [os.path.relpath(x, root) for x in getattr(split, "paths", ())] or range(
            len(split)
        )
        found.append([(x, names[label]) for x, label in zip(images, split.labels, strict=True)])
    return found


def offered(error):
    """The settings of each reading that a refusal prints."""
    lines = (line for line in str(error).splitlines() if line.startswith("    --config"))
    flags = ([x.removeprefix("--config.data.") for x in shlex.split(line)] for line in lines)
    return [dict(flag.split("=", 1) for flag in line) for line in flags]


def listed(text, name="train.csv", **more):
    return {"": "x/a.png x/b.png", name: text, **more}


def challenge(categories, labels):
    return {
        "categories": [{"id": number, "name": name} for number, name in categories.items()],
        "images": [{"id": stem, "file_name": f"x/{stem}.png"} for stem in "ab"],
        "annotations": [{"image_id": stem, "category_id": number} for stem, number in labels],
    }


AB = [[("x/a.png", "crow"), ("x/b.png", "cod")]]
OTHERS = [[("x/a.png", BIRD_OTHER), ("x/b.png", FISH_OTHER)]]
IN_FOLDERS = [[("crow/a.png", "crow"), ("cod/b.png", "cod")]]
IN_SPLITS = [[("train/a.png", "crow"), ("train/b.png", "cod")], [("valid/a.png", "cod")]]
SPLIT_IMAGES = "train/a.png train/b.png valid/a.png"
RECORDS = [{"file_name": "a.png", "label": "crow"}, {"file_name": "b.png", "label": "cod"}]

ORDINARY = {
    "class folders": ({"": "cod/b.png crow/a.png"}, [IN_FOLDERS[0][::-1]]),
    "folders as people keep them": (
        {
            "": "Train/Crow/trip/A.JPG Train/Crow/.DS_Store Train/Crow/notes.txt "
            "Train/.ipynb/c.png Validation/crow/b.avif test/crow/c.png"
        },
        [[("Train/Crow/trip/A.JPG", "crow")], [("Validation/crow/b.avif", "crow")]],
    ),
    "a class called train": (
        {"": "owl/a.png train/b.png"},
        [[("owl/a.png", "owl"), ("train/b.png", "train")]],
    ),
    "that class in metadata": (
        {"": "owl/a.png train/b.png", "metadata.csv": "owl/a.png,owl\ntrain/b.png,train"},
        [[("owl/a.png", "owl"), ("train/b.png", "train")]],
    ),
    "other files with a split's word": (
        {"": "train/cod/a.png", "val_predictions.csv": "a.png,owl", "val_metrics.json": {}},
        [[("train/cod/a.png", "cod")]],
    ),
    "splits known by a word": (
        {"": "seg_train/cod/a.png seg_val/cod/b.png", "train_log.txt": "epoch 1"},
        [[("seg_train/cod/a.png", "cod")], [("seg_val/cod/b.png", "cod")]],
    ),
    "nested folders": (
        {"": "bird/a.png bird/other/b.png fish/cod/trip/c.png fish/other/d.png"},
        [
            [
                ("bird/a.png", "bird"),
                ("bird/other/b.png", BIRD_OTHER),
                ("fish/cod/trip/c.png", "cod"),
                ("fish/other/d.png", FISH_OTHER),
            ]
        ],
    ),
    "folders within groups": ({"": "bird/may/a.png"}, [[("bird/may/a.png", "bird")]]),
    "a plain list": (listed("a.png,crow\nb.png,cod"), AB),
    "a title": (listed("My split\n\nlabel;file\ncrow;x/a.png\ncod;x/b.png"), AB),
    "a title and no header": (listed("My split\na.png,crow\nb.png,cod"), AB),
    "more columns": (listed("id,file,Label,note\n7,a.png,crow,blurred\n8,b.png,cod,"), AB),
    "any heading": (listed("photo,site,Art\na.png,north,crow\nb.png,south,cod"), AB),
    "a guess beside the label": (listed("file,label,guess\na.png,crow,owl\nb.png,cod,cod"), AB),
    "a mask beside the image": (listed("mask,file,label\nm.png,a.png,crow\nn.png,b.png,cod"), AB),
    "spaces": (listed("a.png crow\nx/b.png cod", "train.txt"), AB),
    "Windows": (listed("\ufeffC:\\set\\x\\a.png,crow\r\n\r\nx\\b.png,cod\r\n"), AB),
    "gzip": (listed("a.png\tcrow\nb.png\tcod", "train.tsv.gz"), AB),
    "Parquet": (listed(RECORDS, "train.parquet"), AB),
    "JSON lines": (listed("\n".join(map(json.dumps, RECORDS)), "train.jsonl"), AB),
    "one list for all": (listed("a.png,crow\nb.png,cod", "labels.csv"), AB),
    "paths": (listed("a.png,bird > other\nb.png,fish/other"), OTHERS),
    "levels": (listed("file,group,label\na.png,bird,other\nb.png,fish,other"), OTHERS),
    "levels upwards": (listed("a.png,other,bird\nb.png,other,fish"), OTHERS),
    "class as a rank": (listed("file,class,species\na.png,bird,crow\nb.png,fish,cod"), AB),
    "a coarse row": (
        listed("file,top,leaf\na.png,bird,\nb.png,fish,cod"),
        [[("x/a.png", "bird"), ("x/b.png", "cod")]],
    ),
    "files alone": ({"": "crow/a.png cod/b.png", "train.txt": "crow/a.png\nb.png"}, IN_FOLDERS),
    "files in nested folders": (
        {"": "x/bird/other/a.png x/cod/b.png", "train.txt": "a.png\nb.png"},
        [[("x/bird/other/a.png", BIRD_OTHER), ("x/cod/b.png", "cod")]],
    ),
    "from 0": (listed("a.png 1\nb.png 0", "train_list.txt", **{"labels.txt": "cod\ncrow"}), AB),
    "from 1": (listed("a.png,2.0\nb.png,1.0", **{"classes.txt": "cod\ncrow"}), AB),
    "a background": (listed("a.png,2\nb.png,1", **{"classes.txt": "background\ncod\ncrow"}), AB),
    "numbers and names": (listed("file,label,class_name\na.png,0,crow\nb.png,1,cod"), AB),
    "numbers for folders": (
        {"": "crow/a.png cod/b.png", "train.txt": "crow/a.png 5\ncod/b.png 3"},
        IN_FOLDERS,
    ),
    "val counts as train does": (
        listed("a.png,2\nb.png,0", **{"val.csv": "a.png,1", "classes.txt": "cod\nowl\ncrow"}),
        [*AB, [("x/a.png", "owl")]],
    ),
    "an id, and no label": (
        listed("a.png,7.0\nb.png,-100"),
        [[("x/a.png", "7"), ("x/b.png", None)]],
    ),
    "a column of splits": (
        listed("file,label,split\na.png,crow,train\nb.png,cod,val"),
        [AB[0][:1], AB[0][1:]],
    ),
    "a list beside each folder": (
        {"": SPLIT_IMAGES, "train.csv": "a.png,crow\nb.png,cod", "valid.csv": "a.png,cod"},
        IN_SPLITS,
    ),
    "metadata": (
        {
            "": SPLIT_IMAGES,
            "train/metadata.parquet": RECORDS,
            "valid/metadata.jsonl": '{"file_name": "a.png", "label": "cod"}',
        },
        IN_SPLITS,
    ),
    "metadata for all splits": (
        {
            "": SPLIT_IMAGES,
            "metadata.csv": "file_name,label\ntrain/a.png,crow\nvalid/a.png,cod\ntrain/b.png,cod",
        },
        IN_SPLITS,
    ),
    "metadata without splits": (listed(RECORDS, "metadata.parquet"), AB),
    "metadata of class folders": (
        {"": "cod/b.png", "metadata.csv": "file_name,text\ncod/b.png,At sea"},
        [IN_FOLDERS[0][1:]],
    ),
    "a list per class": (
        listed("a.png", "train/crow.txt", **{"train/cod.txt": "x/b.png\n"}),
        [AB[0][::-1]],
    ),
    "a challenge": (
        listed(challenge({7: "crow", 2: "cod"}, [("a", 7), ("b", 2)]), "train2019.json"),
        AB,
    ),
    "camera traps": (
        listed(
            challenge({0: "empty", 1: "crow", 2: "cod"}, [("a", 1), ("a", 1), ("b", 2)]),
            "train.json",
        ),
        AB,
    ),
    "shards": (
        {"train/a.npz": [1, -1], "train/b.npz": [0, -100], "val.npz": ["cod"]}
        | {"classes.txt": "cod\ncrow"},
        [[(0, "crow"), (1, None), (2, "cod"), (3, None)], [(0, "cod")]],
    ),
}

AMBIGUOUS = {
    "from 0 or 1": (listed("a.png,2\nb.png,1", **{"labels.txt": "owl\ncod\ncrow"}), AB),
    "an id or a place": (
        listed("a.png,7", **{"labels.txt": "\n".join(["owl"] * 7 + ["crow"])}),
        [AB[0][:1]],
    ),
    "numbers against folders": (
        {"": "crow/a.png cod/b.png", "train.txt": "crow/a.png 0\ncod/b.png 1"}
        | {"labels.txt": "cod\ncrow"},
        IN_FOLDERS,
    ),
    "two columns": (listed('file,"by Al, 2020",by Bo\na.png,crow,owl\nb.png,cod,cod'), AB),
    "a label and a finer one": (listed("file,label,kind\na.png,bird,crow\nb.png,fish,cod"), AB),
    "two images": (listed("left,right,label\na.png,b.png,crow\nb.png,a.png,cod"), AB),
    "a list against folders": (
        {"": "train/owl/a.png", "train.csv": "a.png,crow"},
        [[("train/owl/a.png", "crow")]],
    ),
    "metadata against folders": (
        {"": "owl/a.png", "metadata.csv": "file_name,label\nowl/a.png,crow"},
        [[("owl/a.png", "crow")]],
    ),
    "two training lists": (
        listed("a.png,crow\nb.png,cod", "train_list.txt", **{"train_labels.csv": "a.png,crow"}),
        AB,
    ),
}

FAULTY = {
    "no class folders": {"": "a.png"},
    "has val but no train": {"": "val/crow/a.png"},
    r"1 file.*b\.HEIC.*Convert": {"": "crow/a.png crow/b.HEIC"},
    "no 'crw' under 'bird'.*format=folders": {"": "bird/owl/a.png bird/crw/b.png"},
    "line 2: the image 'c.png' is not under": listed("a.png,crow\nc.png,cod"),
    "could be": {"": "x/a.png y/a.png", "train.csv": "a.png,crow"},
    "line 1 names no file of a type": listed("a.heic 0\nb.png 1"),
    "line 2 names no file of a type": listed("My split\n,crow\nb.png,cod"),
    "a column for each class": listed("filename,crow,cod\na.png,1,0\nb.png,0,1"),
    "line 2 lacks its class": listed("a.png,crow\nb.png,"),
    "line 3 has 3 cells": listed("file,label\na.png,crow\nb.png,cod, red"),
    "as 'crow' and as 'cod'": listed("a.png,crow\na.png,cod"),
    "'fish > cdo' is no path": listed("file,top,leaf\na.png,bird,crow\nb.png,fish,cdo"),
    "no 'cdo'": listed("file,label,guess\na.png,crow,crow\nb.png,cdo,cod"),
    "'set' gives each .* but ''": listed(
        "file,label,set\na.png,cod,train\nb.png,cod,test\nb.png,cod,"
    ),
    "names the labels 0 to 1": listed("a.png,0\nb.png,2", **{"labels.txt": "cod\ncrow"}),
    r"'c\.png' is not under.*alone, add": {"": "train/owl/a.png", "train.csv": "c.png,crow"},
    r"'a\.png' is not under .*train": {
        "": "train/b.png val/a.png",
        "train/metadata.parquet": RECORDS,
    },
    "annotation 0 names the category 3": listed(challenge({1: "cod"}, [("a", 3)]), "train.json"),
    "a second class": listed(challenge({1: "cod", 2: "owl"}, [("a", 1), ("a", 2)]), "train.json"),
    r"Name them.*classes\.txt": {"train.npz": [0, 1]},
    r"train\.npz has the label 2": {"train.npz": [1, 2], "classes.txt": "cod\ncrow"},
}


@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_folder_is_read_unaided(tmp_path, name):
    files, expected = ORDINARY[name]
    write(tmp_path, files)
    assert read(tmp_path) == expected


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_an_ambiguous_folder_is_refused_with_flags_that_work(tmp_path, name):
    files, expected = AMBIGUOUS[name]
    write(tmp_path, files)
    with pytest.raises(Ambiguous) as refusal:
        read(tmp_path)
    readings = [read(tmp_path, **settings) for settings in offered(refusal.value)]
    assert expected in readings
    assert len(set(map(str, readings))) > 1


@pytest.mark.parametrize("message", FAULTY)
def test_a_fault_is_named(tmp_path, message):
    write(tmp_path, FAULTY[message])
    with pytest.raises(InputError, match=message):
        read(tmp_path)


def random_list(root, seed):
    """Writes a list in a random form. Returns the settings that describe it, and its rows."""
    rng = random.Random(seed)
    files = ["1.png", "label.jpg", "a b.JPG", "x;y.ppm", "0.5.jfif", "file.png"]
    files = rng.sample(files, rng.randint(1, 6))
    paths, classes = rng.choices(PATHS, k=len(files)), rng.sample(PATHS, len(PATHS))
    kind, first = rng.choice(["name", "path", "levels", "number"]), rng.randrange(2)
    cells = {
        "name": lambda path: [" > ".join(path) if "other" in path else path[-1]],
        "path": lambda path: [rng.choice([" > ", "/"]).join(path)],
        "levels": list,
        "number": lambda path: [first + classes.index(path)],
    }[kind]
    rows = [[file, *cells(path)] for file, path in zip(files, paths, strict=True)]
    headings = ["Image", *(["top", "leaf"] if kind == "levels" else rng.sample(["LABEL", "y"], 1))]
    top = rng.choice([[], [headings], [["My photos"], [], headings], [["My photos"]]])
    step, stream = rng.choice([1, -1]), io.StringIO()
    writer = csv.writer(stream, delimiter=rng.choice(",;\t"), quoting=csv.QUOTE_ALL)
    writer.writerows(row[::step] for row in top + rows)
    name = rng.choice(["train.csv", "train_list.txt", "Train.tsv.gz"])
    write(root, dict.fromkeys(files, "") | {name: stream.getvalue()})
    columns = [str(place) for place in range(1, len(headings) + 1)][::step]
    settings = {"format": "list", "train_split": name, "classes": "none"}
    settings |= {"image_column": columns[0], "label": ",".join(columns[1:])}
    if kind == "number":
        write(root, {"labels.txt": "\n".join(map(" > ".join, classes))})
        settings |= {"classes": "labels.txt", "first_number": str(first)}
    index = TAXONOMY.select().labels
    names = [index.names[node] for node in index.nodes(paths)]
    return settings, [list(zip(files, names, strict=True))]


def test_a_list_that_is_fully_specified_reads_back(tmp_path):
    for seed in range(200):
        settings, expected = random_list(tmp_path / str(seed), seed)
        assert read(tmp_path / str(seed), **settings) == expected, seed


def test_a_list_reads_back_unaided_or_with_the_flags_of_its_refusal(tmp_path):
    refused = 0
    for seed in range(200):
        root = tmp_path / str(seed)
        _, expected = random_list(root, seed)
        try:
            assert read(root) == expected, seed
        except Ambiguous as refusal:
            ways = offered(refusal)
            assert expected in [read(root, **settings) for settings in ways], seed
            assert (root / "labels.txt").exists(), seed  # Only numbers are ever ambiguous.
            refused += 1
    assert 0 < refused < 40


def test_a_spoilt_list_gives_at_most_an_input_error(tmp_path):
    for seed in range(150):
        root, rng = tmp_path / str(seed), random.Random(seed)
        file = root / random_list(root, seed)[0]["train_split"]
        content = file.read_bytes()
        place = rng.randrange(len(content))
        junk = rng.choice([b"", b'"', b"\n", b",", b"\0", b"#", b"///", b"x" * 300])
        file.write_bytes(content[:place] + junk + content[place + rng.randrange(9) :])
        with contextlib.suppress(InputError):
            read(root)


def test_classes_keep_the_order_of_their_list_and_one_spelling_of_each_number(tmp_path):
    write(tmp_path / "a", ORDINARY["val counts as train does"][0])
    write(tmp_path / "b", listed("a.png,1\nb.png,2", **{"val.csv": "a.png,1.0\nb.png,2.0"}))
    for folder, names in {"a": ["cod", "owl", "crow"], "b": ["1", "2"]}.items():
        train, val = read_image_splits(ImageDataConfig(path=str(tmp_path / folder)))
        assert train.names == val.names == names


def test_the_line_on_a_split_names_what_was_left_out(tmp_path, caplog):
    write(tmp_path, {"": "crow/trip/a.png crow/notes.txt b.png"})
    with caplog.at_level("INFO", "hierjax"):
        read(tmp_path)
    assert caplog.messages[0] == (
        f"{tmp_path}: folders: 1 images of 1 classes; left out: 1 file(s) that are no images, such "
        "as notes.txt, 1 image(s) in no class folder, such as b.png, 1 name(s) of folders within "
        "classes, such as crow/trip"
    )


def test_labels_for_scoring_are_those_of_val_and_need_no_images(tmp_path):
    write(tmp_path, {"train.csv": "a.png,0", "val.csv": "b.png,0", "labels.txt": "cod\ncrow"})
    images, layout, _ = read_image_labels(str(tmp_path), TAXONOMY)
    assert (images.paths, images.names[images.labels[0]]) == (["b.png"], "cod")
    assert layout == "list, val.csv"


def test_an_array_that_only_some_files_have_is_kept(tmp_path):
    (tmp_path / "train").mkdir()
    for name, more in {"a": {}, "b": {"groups": ["x", "x"]}}.items():
        np.savez(tmp_path / "train" / name, features=np.eye(2), labels=["cod", "owl"], **more)
    train, _ = read_image_splits(ImageDataConfig(path=str(tmp_path)))
    assert train.columns == {"groups": ["", "", "x", "x"]}


@pytest.mark.parametrize("split", ["train", "trainval", "val", "fold1"])
def test_a_split_of_shards_takes_no_shard_of_a_longer_name(tmp_path, split):
    write(tmp_path, {"": "train-0.tar trainval-0.tar val-0.tar fold1-0.tar fold10-0.tar"})
    shards = shards_of(split, ImageDataConfig(path=str(tmp_path)), is_training=True)
    assert [shard.name for shard in shards] == [f"{split}-0.tar"]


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
    monkeypatch.setattr(TinyColours, "_info", lambda self: __import__("not_installed"))
    assert census("", dataset="tiny_colours", eval_split="test") == by_name  # From its files.
    prepared = tmp_path / "tiny_colours" / "1.0.0"
    assert census(prepared) == [dict.fromkeys(COLOURS, 4), dict.fromkeys(COLOURS, 1)]
    with pytest.raises(InputError, match="no split 'val'"):
        census(prepared, eval_split="val")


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
    monkeypatch.setattr("tensorflow_datasets.builder", lambda name, version: builder)
    with pytest.raises(InputError, match=message):
        census("", dataset="big")
