"""Any detector's arrays: exact AP at each level from raw scores, and the other forms."""

import json

import numpy as np
import pytest

import hierjax as hj
from hierjax.cli import main
from hierjax.evaluation import evaluate_detections
from tests.boxes import raw_problem
from tests.detection.plain import greedy_nms
from tests.evaluation.test_detection import TWELVE, aps, noisy_problem, pycocotools_metrics

CLASSES = ["cat", "dog", "van", "bus"]


def plain_level(truth, outputs, groups, scores, threshold=0.05, iou=0.5):
    """pycocotools' metrics after aggregation, the threshold and NMS, one pair at a time."""
    found = []
    for output in outputs:
        pairs = []
        for boxes, probs in zip(output["boxes"], output["probs"].astype(float), strict=True):
            for group, members in enumerate(groups):
                own = probs[members]
                score = own.sum() if scores == "softmax" else 1 - np.prod(1 - own)
                corners = boxes[members[own.argmax()]] if boxes.ndim == 2 else boxes
                pairs += [(corners, score, group)] * bool(score > threshold)
        for row in greedy_nms(*zip(*pairs, strict=True), iou, 100) if pairs else ():
            (x0, y0, x1, y1), score, group = pairs[row]
            record = {"image_id": output["image_id"], "category_id": group, "score": score}
            found.append(record | {"bbox": [x0, y0, x1 - x0, y1 - y0]})
    ids = [category["id"] for category in truth["categories"]]
    group_of = {ids[member]: group for group, members in enumerate(groups) for member in members}
    mapped = truth | {
        "categories": [{"id": group} for group in range(len(groups))],
        "annotations": [
            x | {"category_id": group_of[x["category_id"]]} for x in truth["annotations"]
        ],
    }
    return pycocotools_metrics(mapped, found)


def stacked(outputs):
    arrays = {key: np.stack([x[key] for x in outputs]) for key in ("image_id", "boxes", "probs")}
    return {"image_ids": arrays.pop("image_id"), **arrays}


@pytest.mark.parametrize(
    ("scores", "has_class_boxes", "thresholds"),
    [("softmax", False, (0.05, 0.5)), ("sigmoid", True, (0.2, 0.7))],
)
def test_every_level_equals_pycocotools_after_plain_decoding(scores, has_class_boxes, thresholds):
    truth, outputs = raw_problem(12, scores)
    for output in outputs if has_class_boxes else ():
        output["boxes"] = output["boxes"][:, None] + 3.0 * np.arange(4)[:, None]
    outputs[0] |= {"boxes": [], "probs": np.zeros(0)}
    options = dict(zip(("score_threshold", "iou_threshold"), thresholds, strict=True))
    levels = evaluate_detections(truth, outputs, scores=scores, **options)
    for level, groups in zip(levels, ([[0], [1], [2], [3]], [[0, 1], [2, 3]]), strict=True):
        expected = plain_level(truth, outputs, groups, scores, *thresholds)
        np.testing.assert_allclose([level[key] for key in TWELVE], expected, atol=1e-9)
        assert (level["method"], level["approximate"]) == ("aggregated", False)


@pytest.mark.slow
def test_no_candidate_is_cut_before_nms():
    truth, _ = raw_problem(1)
    (x, y, w, h), label = (truth["annotations"][0][key] for key in ("bbox", "category_id"))
    truth["annotations"] = truth["annotations"][:1]
    boxes = np.array([[500, 500, 510, 510]] * 1500 + [[x, y, x + w, y + h]])
    probs = np.eye(4)[label - 1] * np.append(np.full(1500, 0.9), 0.1)[:, None]
    raw = [{"image_id": 0, "boxes": boxes, "probs": probs}]
    assert aps(truth, raw, scores="softmax", box_format="xyxy", box_units="pixels") == [0.5, 0.5]


def test_detr_has_the_reference_ap_at_both_levels(shared):
    folder = shared / "data/coco-mini"
    levels = aps(folder / "annotations/instances_val2017.json", folder / "detr_val2017.npz")
    assert levels == pytest.approx([0.3477, 0.3008], abs=5e-5)


def test_every_layout_of_raw_scores_gives_one_result(tmp_path):
    truth, outputs = raw_problem(12)
    expected, arrays = aps(truth, outputs, scores="softmax"), stacked(outputs)
    order = np.random.default_rng(0).permutation(arrays["probs"][..., 0].size)
    flat = {
        "image_ids": arrays["image_ids"].repeat(arrays["boxes"].shape[1])[order],
        **{key: arrays[key].reshape(-1, 4)[order] for key in ("boxes", "probs")},
    }
    np.savez(tmp_path / "flat.npz", **flat)
    turned = arrays | {"probs": arrays["probs"][..., ::-1]}
    np.savez(tmp_path / "named.npz", **turned, classes=CLASSES[::-1])
    (tmp_path / "raw.json").write_text(json.dumps(outputs, default=np.ndarray.tolist))
    by_id = {x["image_id"]: x for x in outputs}
    for results in (arrays, by_id, *tmp_path.iterdir()):
        assert aps(truth, results, scores="softmax") == expected
    assert aps(truth, turned, scores="softmax", classes=CLASSES[::-1]) == expected
    fractions = arrays | {"boxes": arrays["boxes"] / 400}
    assert aps(truth, fractions, scores="softmax", box_units="fractions") == expected
    background = arrays | {"probs": np.pad(arrays["probs"], [(0, 0), (0, 0), (1, 0)], "edge") / 2}
    options = {"classes": ["none", *CLASSES], "skip_classes": ["none"], "score_threshold": 0.025}
    assert aps(truth, background, scores="softmax", **options) == expected


def test_the_kind_of_scores_is_proved_or_asked_for():
    for scores in ("softmax", "sigmoid"):
        truth, outputs = raw_problem(40, scores)
        assert aps(truth, outputs) == aps(truth, outputs, scores=scores)
    with pytest.raises(hj.InputError, match=r"no softmax.*scores='sigmoid'"):
        evaluate_detections(truth, outputs, scores="softmax")
    with pytest.raises(hj.InputError, match=r"(?s)scores='softmax'.*scores='sigmoid'"):
        evaluate_detections(truth, [x | {"probs": x["probs"] / 5} for x in outputs])


@pytest.mark.parametrize(
    ("key", "change", "message"),
    [
        ("probs", np.log, "no probability. If these are logits"),
        ("probs", lambda x: x[..., [0, 1, 2, 3, 3]], "5 columns.*4 classes.*background"),
        ("probs", lambda x: x[..., [2, 3, 0, 1]], "gives 'van' as 'cat'"),
        ("probs", lambda x: x[:, 1:], r"image 0: probs must have the shape \[N, K\]"),
        ("boxes", lambda x: x / 400, "box_units='fractions'"),
        ("boxes", lambda x: x * np.nan, "not finite"),
        ("image_ids", lambda x: x + 1, "has no image 12"),
        ("image_ids", lambda x: x // 2, "the image 0 twice"),
        ("image_ids", lambda x: x[1:], "one id for each row"),
    ],
)
def test_misread_raw_scores_are_refused(key, change, message):
    truth, outputs = raw_problem(12)
    arrays = stacked(outputs)
    with pytest.raises(hj.InputError, match=message):
        evaluate_detections(truth, arrays | {key: change(arrays[key])}, scores="softmax")


def test_a_column_for_a_group_or_a_second_one_for_a_class_is_refused():
    truth, outputs = raw_problem(2)
    with pytest.raises(hj.InputError, match="2 columns of probs are for 'van'"):
        evaluate_detections(truth, outputs, scores="softmax", classes=[*CLASSES[:3], "Van"])
    with pytest.raises(hj.InputError, match="'car', which is a group"), pytest.warns(match="'car'"):
        evaluate_detections(truth, outputs, scores="softmax", classes=[*CLASSES[:3], "car"])


def test_the_output_of_multilevel_nms_is_scored_on_its_own_hierarchy():
    truth, outputs = raw_problem(12)
    own = hj.Hierarchy.from_dict({"car": ["bus", "van"], "pet": ["dog", "cat"]}, classes="file")
    decoded = {
        x["image_id"]: hj.detection.multilevel_nms(
            x["boxes"], x["probs"][:, ::-1], own, aggregate=hj.aggregate_sum
        )
        for x in outputs
    }
    assert aps(truth, decoded, hierarchy=own) == aps(truth, outputs, scores="softmax")
    assert evaluate_detections(truth, decoded, hierarchy=own)[1]["method"] == "aggregated"
    with pytest.raises(hj.InputError, match="pass that same object"):
        evaluate_detections(truth, decoded)
    with pytest.raises(hj.InputError, match=r"dict\(zip\(image_ids, outputs\)\)"):
        evaluate_detections(truth, list(decoded.values()), hierarchy=own)


def test_torchvisions_dicts_equal_a_results_file():
    truth, found = noisy_problem()
    outputs = []
    for image in truth["images"]:
        own = [x for x in found if x["image_id"] == image["id"]]
        boxes = np.reshape([x["bbox"] for x in own], (-1, 4))
        output = {"boxes": boxes + np.pad(boxes[:, :2], [(0, 0), (2, 0)])}
        output |= {"scores": [x["score"] for x in own], "labels": [x["category_id"] for x in own]}
        outputs.append(output | {"image_id": np.array([image["id"]])})
    assert aps(truth, outputs) == aps(truth, found)
    assert evaluate_detections(truth, outputs)[1]["method"] == "merged"
    with pytest.raises(hj.InputError, match="has been through NMS"):
        evaluate_detections(truth, outputs, iou_threshold=0.7)


def test_the_command_scores_an_npz_and_says_how(tmp_path, capsys):
    truth, outputs = raw_problem(12)
    (tmp_path / "truth.json").write_text(json.dumps(truth))
    np.savez(tmp_path / "raw.npz", **stacked(outputs))
    files = ["--predictions", tmp_path / "raw.npz", "--labels", tmp_path / "truth.json"]
    flags = [*files, "--scores", "softmax", "--output", tmp_path / "out"]
    assert main(["eval", *map(str, flags)]) == 0
    assert "Every level is exact" in capsys.readouterr().out
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    expected = plain_level(truth, outputs, [[0, 1], [2, 3]], "softmax")[0]
    assert metrics["level1/AP"] == pytest.approx(expected)
