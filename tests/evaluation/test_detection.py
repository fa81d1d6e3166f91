import json
import math
import re

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import hierjax as hj
from hierjax.evaluation import evaluate_detections
from hierjax.evaluation.detection.average_precision import average_precision
from hierjax.evaluation.results import Results
from tests.boxes import detection_results
from tests.detection.plain import greedy_nms

TWELVE = ["AP", "AP50", "AP75", "APs", "APm", "APl", "AR1", "AR10", "AR100", "ARs", "ARm", "ARl"]
PARENTS = {"cat": "pet", "dog": "pet", "van": "car", "bus": "car"}
CAT, DOG, VAN, BUS = 0, 3, 7, 8
HERE, THERE = [10, 10, 40, 40], [100, 100, 40, 40]


def truth(*objects, images=(1, 2)):
    categories = zip((CAT, DOG, VAN, BUS), PARENTS.items(), strict=True)
    return {
        "images": [{"id": image, "width": 400, "height": 300} for image in images],
        "categories": [
            {"id": i, "name": name, "supercategory": up} for i, (name, up) in categories
        ],
        "annotations": [{"id": number, **record} for number, record in enumerate(objects)],
    }


def box(category, bbox, image=1, **fields):
    return {"image_id": image, "category_id": category, "bbox": bbox, **fields}


def aps(*args, **options):
    return [round(level["AP"], 6) for level in evaluate_detections(*args, **options)]


def pycocotools_metrics(ground_truth, results):
    coco = COCO()
    coco.dataset = {"info": {}, **ground_truth}
    coco.createIndex()
    evaluation = COCOeval(coco, coco.loadRes([dict(record) for record in results]), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return np.where(evaluation.stats < 0, np.nan, evaluation.stats)


def noisy_problem(crowd_share=0.1):
    """Ground truth of every size, and detections with every kind of error."""
    rng, objects, found = np.random.default_rng(0), [], []
    for image in np.repeat(np.arange(1, 21), 6).tolist():
        category = int(rng.choice([CAT, DOG, VAN, BUS]))
        bbox = np.concatenate([rng.uniform(0, 140, 2), rng.uniform(10, 150) * np.ones(2)])
        crowd = int(rng.random() < crowd_share)
        objects.append(box(category, bbox.tolist(), image, area=bbox[2] ** 2 * 0.8, iscrowd=crowd))
        for _ in range(rng.integers(4)):
            shift = rng.normal(0, rng.choice([0.03, 0.3], p=[0.6, 0.4]) * bbox[2], 4)
            moved = np.abs(bbox + shift).tolist()
            for label in {
                category if rng.random() < 0.7 else DOG,
                int(rng.choice([category, VAN])),
            }:
                found.append(box(label, moved, image, score=rng.random()))
    found += [box(CAT, [330, 5, 50, 50], image, score=rng.random()) for image in range(14, 21)]
    document = truth(*objects, images=range(1, 23))
    for record in document["annotations"]:
        record["id"] += 1  # pycocotools cannot match an id of 0.
    return document, found


@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("cocoapi-demo", ("instances_val2014_100", "instances_val2014_fakebbox100_results")),
        ("chess-pieces", ("annotations/instances_val", "val_results")),
    ],
)
def test_real_results_files_equal_the_reference(shared, name, files):
    levels = evaluate_detections(*(shared / "data" / name / f"{file}.json" for file in files))
    reference = json.loads((shared / "reference" / "map_by_supercategory.json").read_text())[name]
    for level, expected in zip(levels, reference, strict=True):
        for key, value in expected.items():
            assert level[key] == pytest.approx(value, abs=1e-6), key
    assert [level["approximate"] for level in levels] == [False, True]
    if name == "cocoapi-demo":
        official = (shared / "data" / name / "val2014_fake_eval_res.txt").read_text()
        metrics = re.findall(r"\] = (\S+)", official.split("type=bbox")[1])[:12]
        assert [f"{levels[0][key]:.3f}" for key in TWELVE] == metrics


@pytest.mark.parametrize("as_if_large", [False, True])
def test_both_levels_equal_pycocotools_after_a_plain_merge(monkeypatch, as_if_large):
    if as_if_large:
        monkeypatch.setattr("hierjax.evaluation.detection.coco_metrics._GROUPS_PER_BLOCK", 3)
        monkeypatch.setattr("hierjax.evaluation.detection.level_map._LARGE_SEGMENT", 4)
    ground_truth, found = noisy_problem()
    group = {CAT: 0, DOG: 0, VAN: 1, BUS: 1}
    missed = {}
    for record in found:
        key = record["image_id"], group[record["category_id"]], tuple(record["bbox"])
        missed[key] = missed.get(key, 1) * (1 - record["score"])
    merged = [box(g, list(bbox), image, score=1 - m) for (image, g, bbox), m in missed.items()]
    corners = [(x, y, x + w, y + h) for _, _, (x, y, w, h) in missed]
    scores, contests = [record["score"] for record in merged], [key[:2] for key in missed]
    kept = [merged[i] for i in greedy_nms(corners, scores, contests, 0.5, len(merged))]
    assert len(kept) < len(merged) < len(found)
    objects = [o | {"category_id": group[o["category_id"]]} for o in ground_truth["annotations"]]
    grouped = ground_truth | {"categories": [{"id": 0}, {"id": 1}], "annotations": objects}

    levels = evaluate_detections(ground_truth, found)
    for level, problem in zip(levels, [(ground_truth, found), (grouped, kept)], strict=True):
        np.testing.assert_allclose([level[key] for key in TWELVE], pycocotools_metrics(*problem))
        assert np.mean(list(level["AP_per_group"].values())) == pytest.approx(level["AP"])


def test_only_the_best_hundred_of_a_class_count_and_ties_go_in_order():
    ground_truth, found = noisy_problem()
    found = [record | {"image_id": 1, "score": round(record["score"], 1)} for record in found] * 2
    ground_truth["annotations"] = [o | {"image_id": 1} for o in ground_truth["annotations"]]
    with pytest.warns(hj.InputWarning) as said:
        level = evaluate_detections(ground_truth, found)[0]
    assert "only the best 100" in str(said[0].message)
    expected = pycocotools_metrics(ground_truth, found)
    np.testing.assert_allclose([level[key] for key in TWELVE], expected)


def test_tide_equals_tidecv():
    import tidecv

    ground_truth, found = noisy_problem(crowd_share=0)
    objects, detections = tidecv.Data("truth"), tidecv.Data("found")
    for record in ground_truth["annotations"]:
        objects.add_ground_truth(record["image_id"], record["category_id"], record["bbox"])
    for record in found:
        detections.add_detection(*(record[k] for k in ("image_id", "category_id", "score", "bbox")))
    run = tidecv.TIDE().evaluate(objects, detections, mode=tidecv.TIDE.BOX)
    counts = {kind.short_name: len(errors) for kind, errors in run.error_dict.items()}
    costs = {kind.short_name: cost / 100 for kind, cost in run.fix_main_errors().items()}

    level = evaluate_detections(ground_truth, found)[0]
    assert min(counts.values()) > 0
    assert level["tide_counts"] == counts
    assert level["tide"] == pytest.approx(costs, abs=2e-3)


def test_saved_results_hold_files_and_matches_that_give_the_same_ap(tmp_path):
    detection_results(*noisy_problem()).save(tmp_path)
    results = Results.load(tmp_path)
    assert "approximate" in results.notes[0]
    for level in ("level0", "level1"):
        files = [tmp_path / "detections" / f"{level}_{k}.json" for k in ("ground_truth", "results")]
        documents = [json.loads(file.read_text()) for file in files]
        expected = pycocotools_metrics(*documents)
        np.testing.assert_allclose([results.metrics[f"{level}/{key}"] for key in TWELVE], expected)
        assert average_precision(results, int(level[-1]), np.ones((22, 1))).mean() == pytest.approx(
            expected[0]
        )
        if level == "level0":
            assert {record["category_id"] for record in documents[1]} == {CAT, DOG, VAN, BUS}


def test_no_detections_score_zero():
    levels = detection_results(truth(box(CAT, HERE)), []).details["levels"]
    assert [(level["AP"], level["tide_counts"]["Miss"]) for level in levels] == [(0, 1), (0, 1)]


def test_without_any_object_ap_is_undefined():
    assert math.isnan(evaluate_detections(truth(), [box(CAT, HERE, score=0.5)])[0]["AP"])


def test_a_class_without_ground_truth_is_left_out_of_ap_and_tide():
    found = [box(CAT, HERE, score=0.5), box(CAT, THERE, image=2, score=0.6)]
    alone = evaluate_detections(truth(box(CAT, HERE)), found)[0]
    beside = evaluate_detections(truth(box(CAT, HERE)), [*found, box(VAN, THERE, score=0.9)])[0]
    assert alone["AP_per_group"] == beside["AP_per_group"] == {"cat": 0.5}
    assert alone["tide"] == beside["tide"]
    assert alone["tide"] == pytest.approx(dict.fromkeys(alone["tide"], 0) | {"Bkg": 0.5})


@pytest.mark.parametrize(
    ("listed", "written"), [("a.jpg", "a.jpg"), (7, "7"), (2**60, 2**60), (0, 0.0)]
)
def test_perfect_boxes_score_one_with_any_image_id_and_an_annotation_id_of_zero(listed, written):
    ground_truth = truth(box(CAT, HERE, listed), images=[listed, 2**60 + 1])
    assert aps(ground_truth, [box(CAT, HERE, written, score=0.9)]) == [1, 1]


def test_more_than_a_hundred_detections_count_when_they_are_allowed():
    objects = [box(CAT, [20 * column, 20 * row, 15, 15]) for row, column in np.ndindex(10, 15)]
    found = [record | {"score": 0.9} for record in objects]
    level = evaluate_detections(truth(*objects), found, max_detections=300)[0]
    assert (level["AP"], level["ARs"], level["tide_counts"]["Miss"]) == (1, 1, 0)
    assert level["AR100"] == pytest.approx(2 / 3)
    with pytest.warns(hj.InputWarning, match="up to 150 detections"):
        assert aps(truth(*objects), found)[0] == pytest.approx(67 / 101, abs=1e-6)


def test_boxes_that_cannot_be_found_are_dropped_with_a_count():
    ground_truth = truth(box(CAT, HERE), box(CAT, [5, 5, 0, 9]), box(CAT, [500, 5, 9, 9]))
    with pytest.warns(hj.InputWarning, match="Dropped 2 box"):
        assert aps(ground_truth, [box(CAT, HERE, score=0.9)]) == [1, 1]


def test_an_object_in_two_groups_counts_in_each():
    dag = hj.Hierarchy.from_dict({"a": ["cat", "dog"], "b": ["dog", "van", "bus"]}, classes="file")
    level = evaluate_detections(truth(box(DOG, HERE)), [box(CAT, HERE, score=1)], hierarchy=dag)[1]
    assert level["AP_per_group"] == pytest.approx({"a": 1, "b": 0})


def test_a_taxonomy_in_another_order_is_matched_by_name():
    taxonomy = hj.Hierarchy.from_dict({"b": ["bus", "dog"], "a": ["van", "cat"]}, classes="file")
    assert aps(truth(box(CAT, HERE)), [box(VAN, HERE, score=1)], hierarchy=taxonomy) == [0, 1]


def test_a_coarse_box_is_a_crowd_below_its_level_and_an_object_from_there():
    taxonomy = hj.Hierarchy.from_dict(
        {"pet": ["cat", "dog"], "car": ["van", "bus"]}, classes="file"
    )
    ground_truth = truth(box(CAT, HERE), box(99, THERE))
    ground_truth["categories"].append({"id": 99, "name": "pet"})
    cat = box(CAT, HERE, score=0.5)
    assert aps(ground_truth, [cat, box(CAT, THERE, score=0.9)], hierarchy=taxonomy) == [1, 1]
    assert aps(ground_truth, [cat, box(99, THERE, score=0.9)], hierarchy=taxonomy) == [1, 1]
    assert aps(ground_truth, [cat], hierarchy=taxonomy) == [1, round(51 / 101, 6)]


def test_a_group_in_two_spellings_is_one_and_such_a_class_is_refused():
    ground_truth, found = truth(box(CAT, HERE)), [box(DOG, HERE, score=1)]
    ground_truth["categories"][1]["supercategory"] = "Pet."
    assert evaluate_detections(ground_truth, found)[1]["AP"] == pytest.approx(1)
    ground_truth["categories"][1]["name"] = "CAT"
    with pytest.raises(hj.InputError, match=r"only in spelling.* and 'CAT'"):
        evaluate_detections(ground_truth, [])


def test_categories_without_supercategories_have_one_level():
    ground_truth = truth(box(CAT, HERE))
    ground_truth["categories"] = [{"id": CAT, "name": "cat"}]
    assert aps(ground_truth, [box(CAT, HERE, score=87)]) == [1]


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (box(CAT, HERE, image=5, score=1), "has no image 5"),
        (box(1, HERE, score=1), "has no category_id 1"),
        (box(CAT, [0, math.nan, 5, 5], score=1), "bbox must be 4 finite numbers"),
        (box(CAT, [0, 0, 5], score=1), "bbox must be 4"),
        (box(CAT, [9, 9, -5, 5], score=1), "negative size"),
        (box(CAT, HERE, score=None), "score must be a finite number"),
        (box(CAT, HERE, score=87), "probabilities from 0 to 1"),
        (box(CAT, HERE), "has no 'score'"),
    ],
)
def test_a_bad_record_is_named(tmp_path, record, message):
    (tmp_path / "found.json").write_text(json.dumps([box(CAT, HERE, score=1), record]))
    with pytest.raises(hj.InputError, match=rf"found\.json, record 1\b.*{message}"):
        evaluate_detections(truth(box(CAT, HERE)), tmp_path / "found.json")


@pytest.mark.parametrize(
    ("bbox", "message"),
    [([300, 200, 380, 290], "x0, y0, x1, y1"), ([0.1, 0.1, 0.2, 0.2], "fractions")],
)
def test_boxes_in_another_convention_are_refused(bbox, message):
    with pytest.raises(hj.InputError, match=message):
        evaluate_detections(truth(box(CAT, HERE)), [box(CAT, bbox, score=1)])


def test_swapped_arguments_are_refused():
    with pytest.raises(hj.InputError, match="not COCO ground truth"):
        evaluate_detections([box(CAT, HERE, score=1)], truth(box(CAT, HERE)))
