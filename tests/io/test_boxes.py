import io
import json
import logging
import shutil

import numpy as np
import pytest
from PIL import Image

from hierjax import InputError, InputWarning
from hierjax.config.detection import BoxDataConfig
from hierjax.io.images.image_files import load_image
from tests.boxes import CLASSES, HEIGHT, WIDTH, scene, write_boxes, write_coco
from tests.splits import read_splits

NAMES = list(CLASSES)
SPLITS = {"train": range(4), "val": range(4, 6), "test": range(6, 7)}


def write(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


def save_scene(number, file):
    image, objects = scene(number)
    file.parent.mkdir(parents=True, exist_ok=True)
    image.save(file, "png")
    return objects


def write_voc(label_folder, image_folder, numbers):
    for number in numbers:
        objects = "".join(
            f"<object><name> {name} </name><part><name>corner</name></part><bndbox><xmin>{x}</xmin>"
            f"<ymin>{y}.0</ymin><xmax>{x + w}</xmax><ymax>{y + h}</ymax></bndbox></object>"
            for name, (x, y, w, h) in save_scene(number, image_folder / f"{number}.PNG")
        )
        header = "<filename>old.jpg</filename><size><width>0</width><height>0</height></size>"
        write(label_folder / f"{number}.xml", f"<annotation>{header}{objects}</annotation>")


def write_yolo(label_folder, image_folder, numbers):
    # Each split numbers its files from 0, as many exports do.
    for stem, number in enumerate(numbers):
        lines = [
            f"{NAMES.index(name)} {(x + w / 2) / WIDTH} {(y + h / 2) / HEIGHT} "
            f"{w / WIDTH} {h / HEIGHT}"
            for name, (x, y, w, h) in save_scene(number, image_folder / f"{stem}.png")
        ]
        write(label_folder / f"{stem}.txt", "\n".join(lines) + "\n\n")


def official_coco(root, split, numbers):
    write_coco(root / f"annotations/instances_{split}2017.json", root / f"{split}2017", numbers)
    write(root / f"annotations/captions_{split}2017.json", "never read")


def roboflow_coco(root, split, numbers):
    folder = root / split.replace("val", "valid")
    document = write_coco(folder / "_annotations.coco.json", folder, numbers)
    categories = [category | {"supercategory": "shapes"} for category in document["categories"]]
    document["categories"] = [{"id": 0, "name": "shapes", "supercategory": "none"}, *categories]
    write(folder / "_annotations.coco.json", json.dumps(document))


def sparse_coco(root, split, numbers):
    document = write_coco(root / f"{split}.json", root / "images", numbers)
    document["images"] = [{"id": str(n), "file_name": f"C:\\photos\\{n}.png"} for n in numbers]
    write(root / f"{split}.json", "\ufeff" + json.dumps(document))


def camera_traps(root, split, numbers):
    """Some images are labelled as a whole: as empty, or with a class that has no box."""
    document = write_coco(root / f"{split}_annotations.json", root / "images", numbers)
    document["categories"].append({"id": 0, "name": "empty"})
    document["images"].append({"id": "unboxed", "file_name": "not downloaded.jpg"})
    document["annotations"] += [
        {"id": "a", "image_id": "unboxed", "category_id": 10},
        {key: document["annotations"][0][key] for key in ("image_id", "category_id")},
    ]
    write(root / f"{split}_annotations.json", json.dumps(document))


def official_voc(root, split, numbers):
    home = root / "VOC2007"
    write_voc(home / "Annotations", home / "JPEGImages", numbers)
    write(home / f"ImageSets/Main/{split}.txt", "\r\n".join(map(str, numbers)) + "\r\n\r\n")
    write(home / f"ImageSets/Main/red_{split}.txt", "0 -1")
    write(home / "ImageSets/Main/trainval.txt", "0")


def voc_beside_images(root, split, numbers):
    write_voc(root / split.title(), root / split.title(), numbers)


def ultralytics(root, split, numbers):
    write_yolo(root / "labels" / split, root / "images" / split, numbers)
    names = "".join(f"  {number}: {name}\n" for number, name in enumerate(NAMES))
    write(
        root / "shapes.yaml",
        f"path: /old/home\ntrain: images/train\nval: images/val\nnames:\n{names}",
    )


def roboflow_yolo(root, split, numbers):
    write_yolo(root / split / "labels", root / split / "images", numbers)
    write(root / "data.yaml", f"train: ../train/images\nval: ../val/images\nnc: 4\nnames: {NAMES}")


def yolo_beside_images(root, split, numbers):
    write_yolo(root / split, root / split, numbers)
    write(root / split / "classes.txt", "\n".join(NAMES))


def read(path, **settings):
    return read_splits(BoxDataConfig(path=str(path), **settings))


def assert_holds(split, numbers):
    """The split has these scenes' images, and each has its own objects."""
    expected = {image.tobytes(): objects for image, objects in map(scene, numbers)}
    assert sorted(split.names) == sorted(set(split.names) & set(NAMES))
    assert split.sizes.tolist() == [[WIDTH, HEIGHT]] * len(numbers)
    for row, picture in enumerate(split.pictures):
        own = split.images == row
        found = (
            [split.names[label] for label in split.labels[own]],
            split.xywh[own].round(3).tolist(),
        )
        image = load_image(picture() if callable(picture) else picture)
        assert list(zip(*found, strict=True)) == expected.pop(image.tobytes())


@pytest.mark.parametrize(
    "layout",
    [
        official_coco,
        roboflow_coco,
        sparse_coco,
        camera_traps,
        official_voc,
        voc_beside_images,
        ultralytics,
        roboflow_yolo,
        yolo_beside_images,
    ],
)
def test_every_layout_gives_the_same_boxes(tmp_path, layout):
    for split, numbers in SPLITS.items():
        layout(tmp_path, split, numbers)
    write(tmp_path / ".DS_Store", "")
    train, evaluation = read(tmp_path)
    assert_holds(train, SPLITS["train"])
    assert_holds(evaluation, SPLITS["val"])


def test_a_tfds_data_set_gives_the_same_boxes(tmp_path, monkeypatch):
    import tensorflow_datasets as tfds

    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path))

    class TinyShapes(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            fields = {
                "bbox": tfds.features.BBoxFeature(),
                "label": tfds.features.ClassLabel(names=NAMES),
                "is_crowd": np.bool_,
            }
            features = {
                "image": tfds.features.Image(),
                "image/id": np.int64,
                "objects": tfds.features.Sequence(fields),
            }
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features)
            )

        def _split_generators(self, manager):
            splits = {"train": SPLITS["train"], "validation": SPLITS["val"]}
            return {name: self._generate_examples(numbers) for name, numbers in splits.items()}

        def _generate_examples(self, numbers):
            for number in numbers:
                (image, found), file = scene(number), io.BytesIO()
                image.save(file, "png")
                objects = [
                    {
                        "bbox": tfds.features.BBox(
                            y / HEIGHT, x / WIDTH, (y + h) / HEIGHT, (x + w) / WIDTH
                        ),
                        "label": name,
                        "is_crowd": number == 5,
                    }
                    for name, (x, y, w, h) in found
                ]
                record = {"image": io.BytesIO(file.getvalue()), "image/id": 2**40 + number}
                yield number, record | {"objects": objects}

    train, evaluation = read("", dataset="tiny_shapes")
    assert_holds(train, SPLITS["train"])
    assert_holds(evaluation, SPLITS["val"])
    assert {evaluation.image_ids[row] for row in evaluation.images[evaluation.crowd]} == {2**40 + 5}
    assert len(read(tmp_path / "tiny_shapes/1.0.0", train_split="train[:3]")[0].image_ids) == 3


def test_without_a_validation_split_images_are_held_out_and_the_test_split_is_left_alone(tmp_path):
    official_coco(tmp_path, "train", range(10))
    official_coco(tmp_path, "test", range(10, 13))
    train, held = read(tmp_path)
    assert sorted([*train.image_ids, *held.image_ids]) == list(range(10))
    assert_holds(train, train.image_ids)
    assert_holds(held, held.image_ids)
    assert len(held.image_ids) == 2
    assert (
        read(tmp_path)[1].image_ids == held.image_ids != read(tmp_path, holdout_seed=1)[1].image_ids
    )
    assert read(tmp_path, eval_split="test")[1].image_ids == [10, 11, 12]


def test_one_annotation_file_is_a_data_set(tmp_path):
    write_boxes(tmp_path)
    train, held = read(tmp_path / "annotations/instances_val.json")
    assert sorted([*train.image_ids, *held.image_ids]) == list(range(8, 13))


def test_an_ambiguous_or_unknown_split_lists_the_choices(tmp_path):
    write_coco(tmp_path / "train2014.json", tmp_path / "images", range(5))
    write_coco(tmp_path / "train2017.json", tmp_path / "images", range(5, 10))
    with pytest.raises(
        InputError,
        match=r"(?s)Several parts.*train_split=train2014\.json.*train_split=train2017\.json",
    ):
        read(tmp_path)
    assert min(read(tmp_path, train_split="train2017")[0].image_ids) >= 5
    with pytest.raises(InputError, match=r"No part.*'dev'"):
        read(tmp_path, train_split="train2017", eval_split="dev")


def edit_coco(root, change):
    file = write_boxes(root) / "annotations/instances_train.json"
    document = json.loads(file.read_text())
    change(document)
    file.write_text(json.dumps(document))
    return root


def test_boxes_are_clipped_or_dropped_with_a_count_and_defaults_are_filled(tmp_path):
    def spoil(document):
        boxes = [[-10, 40, 20, 20], [5, 5, 0, 0], [70, 5, 9, 9]]
        for record, bbox in zip(document["annotations"], boxes, strict=False):
            record["bbox"] = bbox

    with pytest.warns(InputWarning) as warnings:
        train, _ = read(edit_coco(tmp_path, spoil))
    assert [str(w.message)[:13] for w in warnings] == ["Dropped 2 box", "Clipped 1 box"]
    assert (len(train.labels), train.xywh[0].tolist()) == (14, [0, 40, 10, 8])
    assert (train.areas[0], train.crowd.any()) == (80, False)


@pytest.mark.parametrize(
    ("section", "fields", "message"),
    [
        ("annotations", {"bbox": [0, 0, float("nan"), 1]}, r"annotations\[1\] \(id 2\): bbox"),
        ("annotations", {"image_id": 99}, r"annotations\[1\] \(id 2\).*no image_id 99"),
        ("annotations", {"category_id": 1}, r"annotations\[1\] \(id 2\).*no category_id 1"),
        ("annotations", {"iscrowd": "maybe"}, "iscrowd must be 0 or 1"),
        ("images", {"file_name": "lost.png"}, r"image 1 has the file_name 'lost\.png'"),
        ("images", {"file_name": "9.png"}, r"image 1 has the file_name '9\.png'"),  # Only in val/.
        ("images", {"id": 0}, r"images\[1\]: another record has the id 0"),
        ("categories", {"name": None}, "category 20 has no name"),
        ("categories", {"name": "red"}, "10 and 20 are both named 'red'"),
    ],
)
def test_a_bad_coco_record_is_named(tmp_path, section, fields, message):
    with pytest.raises(InputError, match=message):
        read(edit_coco(tmp_path, lambda document: document[section][1].update(fields)))


@pytest.mark.parametrize(
    ("convert", "message"),
    [
        (lambda x, y, w, h: [x, y, x + w, y + h], r"only as \[x0, y0, x1, y1\]"),
        (lambda x, y, w, h: [x / WIDTH, y / HEIGHT, w / WIDTH, h / HEIGHT], "in fractions"),
        (lambda *_: None, "data for a classifier"),
    ],
)
def test_coco_boxes_in_another_convention_are_refused(tmp_path, convert, message):
    def change(document):
        for record in document["annotations"]:
            record["bbox"] = convert(*record["bbox"])

    with pytest.raises(InputError, match=message):
        read(edit_coco(tmp_path, change))


def test_a_namesake_from_another_site_stands_in_for_no_missing_image(tmp_path):
    document = write_coco(tmp_path / "boxes.json", tmp_path / "north", range(5))
    document["images"] = [{"id": n, "file_name": f"north/{n}.png"} for n in range(5)]
    document["images"].append({"id": 9, "file_name": "south/0.png"})
    write(tmp_path / "boxes.json", json.dumps(document))
    with pytest.raises(InputError, match=r"north/0\.png and south/0\.png would both be"):
        read(tmp_path)


def test_two_images_that_fit_one_record_are_refused(tmp_path):
    write_coco(tmp_path / "boxes.json", tmp_path / "monday", range(5))
    shutil.copytree(tmp_path / "monday", tmp_path / "tuesday")
    with pytest.raises(InputError, match=r"could be .*monday.*tuesday"):
        read(tmp_path)


def test_a_voc_list_tells_files_of_one_name_apart_by_their_folders(tmp_path):
    for site, number in (("north", 0), ("south", 1)):
        folders = tmp_path / "Annotations" / site, tmp_path / "JPEGImages" / site
        write_voc(*folders, [number])
        for file in [file for folder in folders for file in folder.iterdir()]:
            file.rename(file.with_stem("001"))
    write(tmp_path / "ImageSets/Main/train.txt", "north/001\nsouth/001")
    assert_holds(read(tmp_path, eval_split="train")[0], [0, 1])
    write(tmp_path / "ImageSets/Main/train.txt", "north/001")
    assert_holds(read(tmp_path, eval_split="train")[0], [0])
    write(tmp_path / "ImageSets/Main/train.txt", "001")
    with pytest.raises(InputError, match=r"line 1 could be .*north.*south"):
        read(tmp_path)


def test_difficult_voc_objects_are_ignored_like_crowds(tmp_path):
    write_voc(tmp_path, tmp_path, range(5))
    file = tmp_path / "0.xml"
    write(file, file.read_text().replace("<object>", "<object><difficult>1</difficult>", 1))
    assert read(tmp_path, eval_split="all")[0].crowd.tolist() == [True] + [False] * 9


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("</annotation>", "", r"0\.xml is not valid XML"),
        (".0</ymin>", "x</ymin>", r"0\.xml, object 1: xmin"),
        (" red ", "", r"0\.xml, object 1 has no <name>"),
    ],
)
def test_a_bad_voc_record_is_named(tmp_path, old, new, message):
    write_voc(tmp_path, tmp_path, range(5))
    write(tmp_path / "0.xml", (tmp_path / "0.xml").read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        read(tmp_path)


@pytest.mark.parametrize("layout", [voc_beside_images, yolo_beside_images])
def test_a_label_file_without_its_image_is_named(tmp_path, layout):
    layout(tmp_path, "train", range(5))
    layout(tmp_path, "val", range(2))
    next(tmp_path.glob("[tT]rain/1.[pP]*")).unlink()
    with pytest.raises(InputError, match=r"rain/1\.(xml|txt) has no image"):
        read(tmp_path)


def read_yolo_line(root, line):
    yolo_beside_images(root, "train", range(2))
    write(root / "train/0.txt", line)
    return read(root, eval_split="train")[0]


@pytest.mark.parametrize(
    "line",
    [
        "2\t0.5\t0.5\t0.25\t0.5\r\n",
        "2.0, 0.5, 0.5, 0.25, 0.5",
        "2 0,5 0,5 0,25 0,5",
        "2 0.375 0.25 0.625 0.5 0.5 0.75",
    ],
)
def test_yolo_lines_as_people_write_them(tmp_path, line):
    train = read_yolo_line(tmp_path, line)
    assert (train.labels[0], train.xywh[0].tolist()) == (2, [24, 12, 16, 24])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("4 0.5 0.5 0.2 0.2", "not one of 0 to 3"),
        ("1 32 24 10 10", "fractions"),
        ("1 0.5 0.5 0.2 0.2 0.9", "has 6 values"),
        ("1 nan 0.5 0.2 0.2", "finite"),
    ],
)
def test_a_bad_yolo_line_is_named(tmp_path, line, message):
    with pytest.raises(InputError, match=rf"0\.txt, line 2.*{message}"):
        read_yolo_line(tmp_path, f"\n{line}")


def test_yolo_boxes_belong_to_the_upright_image_and_unlabelled_images_are_counted(tmp_path):
    yolo_beside_images(tmp_path, "train", range(2))
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (WIDTH, HEIGHT)).save(tmp_path / "train/2.JPG", exif=exif)
    with pytest.warns(InputWarning, match=r"1 image\(s\) have no label file"):
        train, _ = read(tmp_path, eval_split="train")
    assert train.sizes[2].tolist() == [HEIGHT, WIDTH]


@pytest.mark.parametrize(
    ("shape", "keypoints"),
    [("[2, 2]", "0.1 0.1 0.9 0.9"), ("[2, 3]", "0.1 0.1 1 0.9 0.9 1"), ("", "0.1 0.1 1 0 0 0")],
)
def test_yolo_keypoints_are_no_polygon(tmp_path, shape, keypoints):
    write(tmp_path / "data.yaml", f"names: {NAMES}\nkpt_shape: {shape}")
    train = read_yolo_line(tmp_path, f"2 0.5 0.5 0.25 0.5 {keypoints}")
    assert train.xywh[0].tolist() == [24, 12, 16, 24]


def test_a_box_labelled_minus_100_is_dropped(tmp_path):
    with pytest.warns(InputWarning, match="Dropped 1 box.*label -100"):
        assert len(read_yolo_line(tmp_path / "yolo", "-100 0.5 0.5 0.2 0.2").labels) == 2
    root = edit_coco(tmp_path / "coco", lambda d: d["annotations"][0].update(category_id=-100))
    with pytest.warns(InputWarning, match="Dropped 1 box.*label -100"):
        assert len(read(root)[0].labels) == 15


def test_ground_truth_of_masks_alone_gives_their_boxes(tmp_path):
    def as_masks(document):
        for record in document["annotations"]:
            x, y, w, h = record["bbox"]
            record.update(bbox=[], segmentation=[[x, y, x + w, y, x, y + h]])

    assert_holds(read(edit_coco(tmp_path, as_masks))[0], range(8))


def test_yolo_labels_for_all_outrank_a_json_file_for_val_and_take_its_names(tmp_path):
    write_coco(tmp_path / "annotations/instances_val2017.json", tmp_path / "images/val2017", [0, 1])
    write_yolo(tmp_path / "labels/val2017", tmp_path / "images/val2017", [0, 1])
    write_yolo(tmp_path / "labels/train2017", tmp_path / "images/train2017", range(2, 7))
    train, evaluation = read(tmp_path)
    assert_holds(train, range(2, 7))
    assert_holds(evaluation, [0, 1])
    assert train.categories[0]["supercategory"] == "warm"
    write(tmp_path / "labels/val2017/0.txt", "3 0.5 0.5 0.1 0.1")
    with pytest.raises(InputError, match="no class names"):
        read(tmp_path)


def test_training_on_the_only_split_must_be_asked_for_if_that_is_val(tmp_path):
    official_coco(tmp_path, "val", range(5))
    with pytest.raises(InputError, match=r"--config\.data\.train_split=\S+val2017"):
        read(tmp_path)
    assert read(tmp_path, train_split="val")[0].image_ids


def test_the_format_decides_in_a_folder_that_holds_two(tmp_path):
    yolo_beside_images(tmp_path, "train", range(5))
    write_coco(tmp_path / "train.json", tmp_path / "train", range(3))
    with pytest.raises(InputError, match=r"(?s)ways that differ.*--config\.data\.format=yolo"):
        read(tmp_path, eval_split="train")
    assert_holds(read(tmp_path, eval_split="train", format="coco")[0], range(3))
    assert_holds(read(tmp_path, eval_split="train", format="yolo")[0], range(5))
    with pytest.raises(InputError, match="Did you mean 'yolo'"):
        read(tmp_path, format="yolov8")
    write_coco(tmp_path / "train.json", tmp_path / "train", range(5))
    assert_holds(read(tmp_path, eval_split="train")[0], range(5))


@pytest.mark.parametrize("base", ["../night", "{root}/night"])
def test_the_yaml_file_that_was_named_is_read_and_its_path_followed(tmp_path, base):
    roboflow_yolo(tmp_path / "day", "train", range(3))
    write_yolo(tmp_path / "night/train/labels", tmp_path / "night/train/images", range(3, 7))
    text = f"path: {base.format(root=tmp_path)}\ntrain: train/images\nnames: {NAMES}"
    for folder in ("day", "alone"):
        write(tmp_path / folder / "night.yaml", text)
        assert_holds(read(tmp_path / folder / "night.yaml", eval_split="train")[0], range(3, 7))
    assert_holds(read(tmp_path / "alone", eval_split="train")[0], range(3, 7))


def test_each_split_gets_a_line_and_the_last_names_what_was_not_used(tmp_path, caplog):
    for split, numbers in SPLITS.items():
        voc_beside_images(tmp_path, split, numbers)
    with caplog.at_level(logging.INFO, "hierjax"):
        read(tmp_path)
    assert [line.removeprefix(f"{tmp_path} ") for line in caplog.messages] == [
        "(train): VOC: 4 images with 8 boxes of 4 classes",
        "(val): VOC: 2 images with 4 boxes of 4 classes; left out: the part test, "
        "1 image(s) such as Test/6.PNG, 1 other file(s) such as Test/6.xml",
    ]


def test_a_folder_that_lacks_something_says_what(tmp_path):
    with pytest.raises(InputError, match=r"config\.data\.path=FOLDER"):
        read("")
    with pytest.raises(InputError, match="no local file or folder"):
        read(tmp_path / "absent")
    save_scene(0, tmp_path / "0.png")
    with pytest.raises(InputError, match=r"Found 1 images.*no boxes"):
        read(tmp_path)
    write_yolo(tmp_path, tmp_path, range(2))
    with pytest.raises(InputError, match="no class names"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("name", "counts"),
    [("chess-pieces", [201, 2100, 58, 386]), ("coco-mini", [343, 2974, 206, 1786])],
)
def test_real_coco_data_have_their_published_counts(shared, name, counts):
    splits = read(shared / "data" / name)
    assert [len(rows) for split in splits for rows in (split.image_ids, split.labels)] == counts


def test_real_voc_data_lose_only_their_two_empty_boxes(shared):
    with pytest.warns(InputWarning, match="Dropped 2 box"):
        train, held = read(shared / "data" / "bccd-voc")
    assert (len(train.image_ids), len(held.image_ids)) == (8, 2)
    assert len(train.labels) + len(held.labels) == 167
    assert train.names == ["Platelets", "RBC", "WBC"]
