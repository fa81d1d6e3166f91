"""Ground truth and results in every format: the same figures, or a refusal that leads to them."""

import io
import json
import logging
import random
import re
import warnings
from pathlib import Path
from xml.sax.saxutils import escape

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask

import hierjax as hj
from hierjax.cli import main
from hierjax.evaluation import evaluate_detections
from hierjax.io.boxes.detections import RESULT_FORMATS, holds_boxes
from hierjax.io.boxes.find_splits import TRUTH_FORMATS
from hierjax.io.images.readers import LAYOUTS
from hierjax.io.resolve import Ambiguous
from hierjax.io.tabular.rows import write_csv
from hierjax.io.tabular.workbooks import write_xlsx
from tests.boxes import detection_results
from tests.evaluation.test_detection import CAT, DOG, HERE, THERE, VAN, aps, box, truth

NAMES = ["label", "no", "7", "type 2", "traffic light", "=sum", "a&b", "Ñandú", "score", "0"]
STEMS = ["0001", "0002", "3", "dock", "a.b_jpg.rf.1f", "my photo", "train", "000000000139"]
SIZE = np.array([160, 96])
FUZZ_ROUNDS = 25
ANSWER_COLUMNS = ["input", "label", "probability", "node", "node_probability"]


def write(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(content if isinstance(content, str) else json.dumps(content))
    return file


class Problem:
    """Objects and detections, each (image, class, [x, y, w, h], score), with awkward names."""

    def __init__(self, seed):
        rng = random.Random(seed)
        self.names, self.stems = sorted(rng.sample(NAMES, 3)), rng.sample(STEMS, 4)
        self.ids = rng.sample(range(1, 6), 4)
        self.category_ids = rng.choice([[0, 1, 2], [1, 2, 3], [2, 5, 9]])

        def anywhere():
            return [rng.randrange(100), rng.randrange(50), *rng.sample(range(12, 40), 2)]

        self.objects = [(rng.randrange(3), n % 3, anywhere(), 1) for n in range(8)]
        scores = iter(rng.sample(range(1, 100), 12))
        self.found = [
            (image, label if n % 4 else rng.randrange(3), [x + n % 2, y, w, h], next(scores) / 100)
            for n, (image, label, (x, y, w, h), _) in enumerate(self.objects)
        ] + [(rng.randrange(4), rng.randrange(3), anywhere(), score / 100) for score in scores]

    def coco(self):
        return {
            "images": [
                {"id": i, "file_name": f"{stem}.png", "width": 160, "height": 96}
                for i, stem in zip(self.ids, self.stems, strict=True)
            ],
            "categories": [
                {"id": i, "name": name}
                for i, name in zip(self.category_ids, self.names, strict=True)
            ],
            "annotations": self.records(self.objects),
        }

    def records(self, rows):
        return [box(self.category_ids[c], b, self.ids[i], score=s) for i, c, b, s in rows]

    def texts(self, folder, rows, line):
        for image, stem in enumerate(self.stems):
            lines = [" ".join(map(str, line(c, b, s))) for i, c, b, s in rows if i == image]
            write(folder / f"{stem}.txt", "\r\n".join(lines))
        return folder


def centred(b):
    return [*((np.array(b[:2]) + np.array(b[2:]) / 2) / SIZE), *(b[2:] / SIZE)]


def corners(b):
    return [b[0], b[1], b[0] + b[2], b[1] + b[3]]


def outline(b):
    x0, y0, x1, y1 = corners(b)
    return [x0, y0, x1, y0, x1, y1, x0, y1]


def fractions(points):
    return (np.reshape(points, (-1, 2)) / SIZE).ravel()


def coco_truth(problem, root):
    return write(root / "truth.json", problem.coco())


def roboflow_truth(problem, root):
    document, project = problem.coco(), problem.names[0]
    categories = [category | {"supercategory": project} for category in document["categories"]]
    placeholder = {"id": 0, "name": project, "supercategory": "none"}
    document["categories"] = [placeholder] * (0 not in problem.category_ids) + categories
    write(root / "valid/_annotations.coco.json", document)
    write(root / "train/_annotations.coco.json", truth())
    return root


def voc_truth(problem, root):
    for image, stem in enumerate(problem.stems):
        objects = "".join(
            f"<object><name>{escape(problem.names[label])}</name><bndbox>"
            + "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>".format(*corners(b))
            + "</bndbox></object>"
            for i, label, b, _ in problem.objects
            if i == image
        )
        size = "<size><width>160</width><height>96</height></size>"
        write(root / f"Annotations/{stem}.xml", f"<annotation>{size}{objects}</annotation>")
    return root


def yolo_truth(problem, root):
    problem.texts(root / "labels/val", problem.objects, lambda c, b, _: [c, *centred(b)])
    (root / "images/val").mkdir(parents=True)
    for stem in problem.stems:
        Image.new("L", tuple(SIZE)).save(root / f"images/val/{stem}.png")
    return write(root / "set.yaml", f"train: gone\nval: images/val\nnames: {problem.names}")


def ultralytics(start, with_file_name):
    def save(problem, root):
        records = [
            box(c + start, b, int(stem) if stem.isdecimal() else stem, score=s)
            | ({"file_name": f"{stem}.png"} if with_file_name else {})
            for i, c, b, s in problem.found
            for stem in [problem.stems[i]]
        ]
        said = {"category_ids": f"from{start}", "image_ids": "names"}
        return write(root / "predictions.json", records), said

    return save


def masks(encode):
    def save(problem, root):
        records = [
            {"image_id": problem.stems[i], "category_id": problem.names[c], "score": s}
            | {"segmentation": encode(b)}
            for i, c, b, s in problem.found
        ]
        return write(root / "masks.json", records), {"category_ids": "names", "image_ids": "names"}

    return save


def run_lengths(b):
    pixels = np.zeros(SIZE[::-1], np.uint8, order="F")
    pixels[b[1] : b[1] + b[3], b[0] : b[0] + b[2]] = 1
    return {"size": [96, 160], "counts": mask.encode(pixels)["counts"].decode()}


def text(layout, line):
    def save(problem, root):
        def named(c, b, s):
            return [c if "yolo" in layout else problem.names[c], *line(b, s)]

        said = {"results_format": layout} | ({} if "yolo" in layout else {"category_ids": "names"})
        return problem.texts(root / "found", problem.found, named), said

    return save


def answers(suffix):
    def save(problem, root):
        header = [*ANSWER_COLUMNS, "x0", "y0", "x1", "y1", "error"]
        rows = [
            [f"C:\\photos\\{problem.stems[i]}.png", problem.names[c], s, "root", 1, *corners(b), ""]
            for i, c, b, s in problem.found
        ] + [["broken.png", *[""] * 8, "Cannot read it."]]
        file, stream = root / f"answers{suffix}", io.StringIO()
        write_csv(stream, header, rows)
        records = [
            {key: cell if cell != "" else None for key, cell in zip(header, row[:5], strict=False)}
            | {"box": row[5:9] if row[1] else None}
            for row in rows
        ]
        write(file, stream.getvalue() if suffix == ".csv" else records)
        if suffix == ".xlsx":
            write_xlsx(file, header, rows)
        return file, {}

    return save


def megadetector(with_species):
    def save(problem, root):
        def detection(c, b, s):
            found = {"category": str(c + 1), "conf": s, "bbox": fractions(b).tolist()}
            species = {"category": "1", "classifications": [[str(c - 1), 0], [str(c + 1), 1]]}
            return found | species if with_species else found

        names = {str(number): name for number, name in enumerate(problem.names, 1)}
        document = {"detection_categories": {"1": "animal"} if with_species else names}
        document["images"] = [
            {"file": f"site/{stem}.png"}
            | {"detections": [detection(*row[1:]) for row in problem.found if row[0] == image]}
            for image, stem in enumerate(problem.stems)
        ] + [{"file": "broken.png", "failure": "Failure image access"}]
        document |= {"classification_categories": names} if with_species else {}
        return write(root / "traps.json", document), {}

    return save


TRUTHS = [coco_truth, roboflow_truth, voc_truth, yolo_truth]
RESULTS = {
    "from 0": ultralytics(0, with_file_name=False),
    "from 1": ultralytics(1, with_file_name=True),
    "run lengths": masks(run_lengths),
    "polygons": masks(lambda b: [outline(b)[:6], outline(b)[2:]]),
    "yolo": text("yolo", lambda b, s: [*centred(b), s]),
    "pose": text("yolo", lambda b, s: [*centred(b), 0.5, 0.5, 0.9, s]),
    "segments": text("yolo-polygon", lambda b, s: [*fractions(outline(b) + b[:2] * (b[0] % 2)), s]),
    "xyxy": text("score-xyxy", lambda b, s: [s, *corners(b)]),
    "xywh": text("score-xywh", lambda b, s: [s, *b]),
    "cxcywh": text("score-cxcywh", lambda b, s: [s, *centred(b)]),
    "MegaDetector": megadetector(with_species=False),
    "species": megadetector(with_species=True),
    **{suffix: answers(suffix) for suffix in (".csv", ".xlsx", ".json")},
}


def figures(*args, **options):
    # Fractions move an IoU by a rounding error, which must not cross a threshold here.
    level = evaluate_detections(*args, **options)[0]
    return level["AP50"], level["tide_counts"], level["detections"]


def offered(refusal):
    """The arguments of each reading that a refusal prints."""
    lines = (line for line in str(refusal).splitlines() if line.startswith("    results_format="))
    return [dict(re.findall(r"(\w+)='([^']*)'", line)) for line in lines]


def random_files(root, save_truth, kind):
    """For some seeds: the ground truth, the results, all that describes them, and their figures."""
    for seed in range(3):
        problem = Problem(seed)
        labels = save_truth(problem, root / str(seed) / "data")
        expected = figures(problem.coco(), problem.records(problem.found))
        results, said = RESULTS[kind](problem, root / str(seed))
        if kind in ("yolo", "pose", "segments"):
            said["category_ids"] = "from0"
        yield labels, results, said, expected


@pytest.mark.parametrize("save_truth", TRUTHS)
@pytest.mark.parametrize("kind", RESULTS)
def test_results_that_are_fully_specified_score_the_same_in_every_format(
    tmp_path, save_truth, kind
):
    for labels, results, said, expected in random_files(tmp_path, save_truth, kind):
        assert holds_boxes([results], labels)
        assert figures(labels, results, **said) == expected


@pytest.mark.parametrize("save_truth", TRUTHS)
@pytest.mark.parametrize("kind", RESULTS)
def test_results_score_the_same_unaided_or_with_the_arguments_of_a_refusal(
    tmp_path, save_truth, kind
):
    for labels, results, said, expected in random_files(tmp_path, save_truth, kind):
        try:
            assert figures(labels, results) == expected
        except Ambiguous as refusal:
            assert said, "This format leaves nothing open."
            ways = offered(refusal)
            assert expected in [figures(labels, results, **way) for way in ways]


def test_numbers_count_through_vocs_sorted_classes_only_when_told(tmp_path):
    problem = Problem(0)
    labels, (results, _) = voc_truth(problem, tmp_path / "voc"), RESULTS["yolo"](problem, tmp_path)
    with pytest.raises(hj.InputError, match="sorted order"):
        figures(labels, results)
    in_order = figures(labels, results, category_ids="from0")
    assert in_order == figures(labels, results, classes=problem.names)


@pytest.mark.parametrize("part", ["", "labels", "labels/val"])
def test_yolo_ground_truth_may_be_named_by_its_folder(tmp_path, part):
    problem = Problem(0)
    labels, (results, _) = (
        yolo_truth(problem, tmp_path / "data"),
        answers(".csv")(problem, tmp_path),
    )
    assert figures(tmp_path / "data" / part, results) == figures(labels, results)


def spoil(content, rng):
    junk = ["", "-1", "1e999", "nan", "null", "[]", "{}", '"x"', "true", "\0", "9" * 30, ",", "<"]
    tokens = re.findall(r'"[^"]*"|[\w.-]+|.|\n', content)
    for _ in range(rng.randint(1, 2)):
        place = rng.choice([i for i, token in enumerate(tokens) if re.search(r"\w", token)] or [0])
        tokens[place : place + 1] = [rng.choice(junk + tokens[:3])]
    return "".join(tokens)


def test_spoilt_files_give_figures_or_an_input_error(tmp_path):
    rng, refused = random.Random(0), 0
    for number, kind in enumerate(kind for kind in RESULTS if kind != ".xlsx"):
        problem, root = Problem(number), tmp_path / str(number)
        labels, (results, _) = (
            TRUTHS[number % 4](problem, root / "data"),
            RESULTS[kind](problem, root),
        )
        files = sorted(file for file in root.rglob("*.*") if file.suffix != ".png")
        for file in rng.choices(files, k=FUZZ_ROUNDS):
            content = file.read_text()
            file.write_text(spoil(content, rng))
            try:
                with warnings.catch_warnings(action="ignore", category=hj.InputWarning):
                    evaluate_detections(labels, results)
            except hj.InputError:
                refused += 1
            file.write_text(content)
    assert 0 < refused < 14 * FUZZ_ROUNDS


def numbered_files():
    """Each image's id is the number in the next one's name."""
    document = truth(box(CAT, HERE, 1), box(DOG, THERE, 2))
    for image, name in zip(document["images"], ["0002.jpg", "0001.jpg"], strict=True):
        image["file_name"] = name
    return document, [box(CAT, HERE, 2, score=1), box(DOG, THERE, 1, score=1)]


def test_ids_that_are_numbers_of_files_are_not_taken_for_ids():
    document, found = numbered_files()
    with pytest.raises(Ambiguous) as refusal:
        evaluate_detections(document, found)
    assert [aps(document, found, **way) for way in offered(refusal.value)] == [[1, 1], [0, 0]]
    assert aps(document, [r | {"file_name": f"000{r['image_id']}.jpg"} for r in found]) == [1, 1]


def test_an_id_and_a_file_name_that_disagree_are_refused_unless_the_objects_tell():
    document = truth(box(CAT, HERE, 1), box(DOG, THERE, 2))
    document["images"] = [x | {"file_name": f"p{x['id']}.jpg"} for x in document["images"]]
    listed = [{"id": 2, "file_name": "p1.jpg"}]
    results = {"images": listed, "annotations": [box(CAT, HERE, 2, score=1)]}
    assert aps(document, results)[0] == 0.5
    results["annotations"][0]["bbox"] = [300, 200, 9, 9]
    with pytest.raises(Ambiguous, match=r"(?s)image_ids='ids'.*image_ids='names'"):
        evaluate_detections(document, results)


def test_results_for_the_namesakes_in_another_split_are_refused(tmp_path):
    problem = Problem(0)
    row = {"input": f"images/train/{problem.stems[0]}.png", "label": problem.names[0]}
    with pytest.raises(hj.InputError, match=r"has no image.*--split"):
        evaluate_detections(yolo_truth(problem, tmp_path), [row | {"probability": 1, "box": HERE}])


def scenes(count, noise=0.0):
    """Images of several sizes with two objects each, and a detector that is off by `noise`."""
    rng, sizes = np.random.default_rng(count), [(400, 300), (300, 500), (800, 450)]
    images = [{"id": n, "width": sizes[n % 3][0], "height": sizes[n % 3][1]} for n in range(count)]
    names = ["cat", "dog", "van", "bus", "cab", "cow"]
    categories = [{"id": number, "name": name} for number, name in enumerate(names, 1)]
    boxes = np.c_[rng.uniform(20, 200, (2 * count, 2)), rng.uniform(30, 90, (2 * count, 2))]
    moved = boxes + rng.normal(0, noise, boxes.shape) * np.tile(boxes[:, 2:], 2)
    objects, found = (
        [box(2 + n % 4, row, n // 2, score=0.9) for n, row in enumerate(np.abs(table).tolist())]
        for table in (boxes, moved)
    )
    return {"images": images, "categories": categories, "annotations": objects}, found


def changed(document, found, boxes=lambda b, size: b, classes=lambda number: number):
    sizes = [np.array([image["width"], image["height"]] * 2) for image in document["images"]]
    return [
        record
        | {"bbox": list(boxes(np.array(record["bbox"]), sizes[record["image_id"]]))}
        | {"category_id": classes(record["category_id"])}
        for record in found
    ]


def letterboxed(b, size):
    factor = 640 / size.max()
    return b * factor + np.r_[(640 - size[:2] * factor) / 2, 0, 0]


MISREAD = {
    "corners": {"boxes": lambda b, size: corners(b)},
    "centres": {"boxes": lambda b, size: np.r_[b[:2] + b[2:] / 2, b[2:]]},
    "y first": {"boxes": lambda b, size: b[[1, 0, 3, 2]]},
    "fractions": {"boxes": lambda b, size: b / size},
    "y first in thousandths": {"boxes": lambda b, size: (1000 * (corners(b) / size))[[1, 0, 3, 2]]},
    "stretched": {"boxes": lambda b, size: b * 640 / size},
    "halved": {"boxes": lambda b, size: b / 2},
    "short side": {"boxes": lambda b, size: b * 800 / size.min()},
    "letterbox": {"boxes": letterboxed},
    "ids from 0": {"classes": lambda number: number - 1},
    "ids plus 1": {"classes": lambda number: number + 1},
    "both": {"boxes": lambda b, size: corners(b), "classes": lambda number: number - 1},
}


@pytest.mark.parametrize(("count", "noise"), [(3, 0), (30, 0.04)])
@pytest.mark.parametrize("kind", MISREAD)
def test_good_detections_in_another_convention_are_refused_with_arguments_that_work(
    kind, count, noise
):
    document, found = scenes(count, noise)
    written = changed(document, found, **MISREAD[kind])
    with pytest.raises(Ambiguous) as refusal:
        evaluate_detections(document, written)
    right, as_it_is = offered(refusal.value)
    assert aps(document, written, **right) == aps(document, found)
    assert aps(document, written, **as_it_is) < [0.1]


@pytest.mark.parametrize("count", [1, 4, 100])
def test_a_bad_detector_is_scored(count):
    (document, found), rng = scenes(count), np.random.default_rng(0)
    for fault in (
        {"boxes": lambda b, size: rng.uniform(10, 140, 4)},
        {"boxes": lambda b, size: b + np.array([25, 25, 0, 0])},
        {"boxes": lambda b, size: b * [1, 1, 1.6, 1.6]},
        {"classes": lambda number: int(rng.integers(1, 7))},
        {"classes": lambda number: 3},
    ):
        assert aps(document, changed(document, found, **fault))[0] < 0.6


@pytest.mark.parametrize("error", [0.4, 0.6])
def test_a_detector_that_is_nearly_perfect_is_scored(error):
    document = truth(box(CAT, [30, 20, 12, 12]))
    assert aps(document, [box(CAT, [30 + error, 20, 12, 12 - error], score=1)])[0] > 0.7


def test_classes_in_another_order_are_refused_until_they_are_listed():
    document, found = scenes(10)
    written = changed(document, found, classes=lambda number: 7 - number)
    with pytest.raises(hj.InputError, match=r"gives 'cab' as 'dog'.*--classes FILE") as refusal:
        evaluate_detections(document, written)
    assert aps(document, written, **offered(refusal.value)[0]) == [0]
    assert aps(document, written, classes=["cow", "cab", "bus", "van", "dog", "cat"]) == [1]


def test_classes_that_are_shifted_across_gaps_in_the_ids_are_refused():
    found = [box(DOG, HERE, score=1), box(VAN, THERE, score=1)]
    with pytest.raises(hj.InputError, match="gives 'cat' as 'dog', 'dog' as 'van'"):
        evaluate_detections(truth(box(CAT, HERE), box(DOG, THERE)), found)


def test_a_class_that_nothing_knows_is_refused_until_it_is_skipped():
    document, cat = truth(box(CAT, HERE), box(VAN, THERE)), box("cat", HERE, score=1)
    found = [cat, box("minibus", THERE, score=1)]
    with pytest.raises(hj.InputError, match=r"(?s)gives 'van' as 'minibus'.*=\['minibus'\]"):
        evaluate_detections(document, found)
    assert aps(document, found, skip_classes=["minibus"]) == [0.5, 0.5]
    found = [cat, box("kite", THERE, image=2, score=1)]
    with pytest.raises(hj.InputError, match=r"(?s)no class 'kite'.*skip_classes=\['kite'\]"):
        evaluate_detections(document, found)
    assert aps(document, found, skip_classes=["kite"]) == [0.5, 0.5]


def trap_files():
    """Image 1 has a cat, image 2 is empty, and image 3 has a cat without a box."""
    unboxed = [{"image_id": 2, "category_id": 30}, {"image_id": 3, "category_id": CAT}]
    document = truth(box(CAT, HERE), *unboxed, images=())
    document["categories"].append({"id": 30, "name": "empty"})
    document["images"] = [{"id": n, "file_name": f"site{n}/1.png"} for n in (1, 2, 3)]
    images = [
        {
            "file": f"site{n}/1.png",
            "detections": [{"category": "1", "conf": n / 4, "bbox": [0.1, 0.1, 0.4, 0.4]}],
        }
        for n in (1, 2, 3)
    ]
    return document, {"detection_categories": {"1": "pet"}, "images": images}


def test_camera_traps_count_empty_images_but_none_whose_object_lacks_a_box(tmp_path):
    document, results = trap_files()
    with pytest.raises(hj.InputError, match=r"sizes of their images.*--images"):
        evaluate_detections(document, results)
    for image in document["images"]:
        (tmp_path / image["file_name"]).parent.mkdir()
        Image.new("L", (100, 100)).save(tmp_path / image["file_name"])
    with pytest.warns(hj.InputWarning, match="no class 'pet'"):
        assert aps(document, results, images=tmp_path) == [0, 0.5]


def test_results_for_a_part_of_the_images_get_a_note():
    document = truth(*(box(CAT, HERE, image) for image in (1, 2, 3)), images=(1, 2, 3))
    notes = detection_results(document, [box(CAT, HERE, score=1)]).notes
    assert "no detection in 2 of the 3 images" in notes[-1]


def test_a_class_that_the_truth_lacks_counts_in_its_group():
    taxonomy = hj.Hierarchy.from_dict({"pet": ["cat", "dog", "rat"], "car": ["van", "bus"]})
    found = [box("rat", HERE, score=0.9), box("Van.", THERE, score=0.5)]
    with pytest.warns(hj.InputWarning, match="no class 'rat'"):
        assert aps(truth(box(CAT, HERE), box(VAN, THERE)), found, hierarchy=taxonomy) == [0.5, 1]


def test_detections_of_a_placeholder_or_of_no_label_are_left_out(caplog):
    categories = [{"id": 0, "name": "cat", "supercategory": "none"}]
    categories += [{"id": 1, "name": "cat", "supercategory": "cat"}]
    document = truth(box(1, HERE)) | {"categories": categories}
    found = [box(label, HERE, score=0.9) for label in (0, -100, 1)]
    with caplog.at_level(logging.INFO, "hierjax"):
        assert aps(document, found) == [1]
    assert "left out: 2 detection(s) of no class" in caplog.text


def test_a_layout_that_fits_twice_is_refused_and_rows_without_scores_too(tmp_path):
    document = truth(box(CAT, HERE))
    write(tmp_path / "1.txt", "cat 0.9 10 10 50 49")
    with pytest.raises(hj.InputError, match=r"(?s)'score-xyxy'.*'score-xywh'"):
        evaluate_detections(document, tmp_path)
    assert aps(document, tmp_path, results_format="score-xyxy") == [1, 1]
    write(tmp_path / "1.txt", "0 0.1 0.1 0.1 0.1")
    with pytest.raises(hj.InputError, match="save_conf=True"):
        evaluate_detections(document, tmp_path)


@pytest.mark.parametrize(
    ("lists", "expected"),
    [
        ({}, [1, 1]),
        ({"neg_category_ids": [CAT]}, [0.5, 1]),  # It may be a dog, which nobody looked for.
        ({"neg_category_ids": [CAT, DOG]}, [0.5, 0.5]),
    ],
)
def test_lvis_counts_a_detection_only_where_its_class_or_group_is_absent(lists, expected):
    document = truth(box(CAT, HERE))
    document["images"] = [{"id": 1, "neg_category_ids": []}, {"id": 2} | lists]
    assert aps(document, [box(CAT, HERE, score=0.5), box(CAT, HERE, 2, score=0.9)]) == expected


@pytest.mark.parametrize(
    ("absent", "incomplete", "expected"),
    [([DOG], [], [0.5, 0.5]), ([], [], [0.5, 1]), ([DOG], [CAT], [1, 1])],
)
def test_lvis_counts_a_stray_box_only_where_all_objects_have_one(absent, incomplete, expected):
    document = truth(box(CAT, HERE), images=[1])
    document["images"][0] |= {"neg_category_ids": absent, "not_exhaustive_category_ids": incomplete}
    found = [box(CAT, HERE, score=0.5), box(CAT, THERE, score=0.9)]
    assert aps(document, found) == expected
    files = detection_results(document, found).files
    saved = [files[f"detections/level1_{kind}.json"] for kind in ("ground_truth", "results")]
    assert aps(*saved) == expected[1:]


def test_lvis_keeps_300_detections_of_an_image_and_gives_ap_by_frequency():
    document = truth(box(CAT, HERE), box(DOG, THERE), images=[1])
    document["images"][0]["neg_category_ids"] = []
    for category, frequency in zip(document["categories"], "rffc", strict=True):
        category["frequency"] = frequency
    found = [box(VAN, HERE, score=0.9)] * 299 + [box(CAT, HERE, score=0.5)]
    level = evaluate_detections(document, [box(DOG, THERE, score=0.4), *found])[0]
    assert [level[key] for key in ("APr", "APf", "AR300")] == pytest.approx([1, 0, 0.5])
    assert np.isnan(level["APc"])


def test_the_command_names_the_split_and_says_how_it_read_each_source(tmp_path, capsys):
    problem = Problem(1)
    labels = yolo_truth(problem, tmp_path / "data")
    write(labels, labels.read_text().replace("val:", "test:"))
    command = ["eval", "--predictions", str(RESULTS[".csv"](problem, tmp_path)[0])]
    assert main([*command, "--labels", str(labels)]) != 0
    assert "--split test" in capsys.readouterr().err
    assert main([*command, "--labels", str(labels), "--split", "test"]) == 0
    said = capsys.readouterr()
    assert "(test): YOLO: 4 images with 8 boxes of 3 classes; left out: the part train" in said.err
    assert "predict results: 12 detections" in said.err
    assert "could not read 1 image" in said.out


@pytest.mark.parametrize(
    ("page", "formats"),
    [("box-formats", TRUTH_FORMATS), ("box-formats", RESULT_FORMATS), ("image-formats", LAYOUTS)],
)
def test_the_manual_lists_every_format(page, formats):
    rows = "\n".join(f"| `{name}` | {entry.signature} |" for name, entry in formats.items())
    assert rows in (Path(__file__).parents[2] / f"docs/{page}.md").read_text()


def test_the_results_own_names_outrank_numbers_that_contradict_them():
    objects = truth(box(CAT, HERE), box(DOG, THERE))
    swapped = [box(DOG, HERE, score=0.9), box(CAT, THERE, score=0.8)]
    assert aps(objects, swapped)[0] == 0
    named = [r | {"category_name": n} for r, n in zip(swapped, ["cat", "dog"], strict=True)]
    categories = [{"id": DOG, "name": "cat"}, {"id": CAT, "name": "dog"}]
    for results in (named, {"annotations": swapped, "categories": categories}):
        assert aps(objects, results)[0] == 1
        assert aps(objects, results, category_ids="ids")[0] == 0
    assert aps(objects, [box(CAT, HERE, score=0.9, category_name="house cat")])[0] == 0.5
