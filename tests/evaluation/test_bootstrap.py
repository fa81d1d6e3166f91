import copy

import numpy as np
import pytest
import scipy.stats
from scipy.special import expit, softmax

import hierjax as hj
from hierjax.evaluation import compare
from hierjax.evaluation.bootstrap import interval_of_difference, interval_of_mean
from hierjax.evaluation.detection.average_precision import average_precision
from hierjax.evaluation.intervals import interval_of
from hierjax.evaluation.multilabel import MultilabelEvaluator
from hierjax.evaluation.segmentation import SegmentationEvaluator
from tests.boxes import detection_results
from tests.evaluation.samples import CLASSES, LINEAGES, TREE, boxes, evaluate, sample


@pytest.fixture(scope="module")
def pair():
    return evaluate(*sample(800)), evaluate(*sample(800, seed=1, skill=1.8))


@pytest.mark.parametrize("key", ["top1_error", "mistake_severity", "distance@5", "level1/accuracy"])
def test_intervals_equal_scipys_paired_bootstrap(pair, key):
    low, high = scipy.stats.bootstrap(
        [results.arrays[key] for results in pair],
        lambda first, second, axis: np.nanmean(second, axis) - np.nanmean(first, axis),
        paired=True,
        method="percentile",
        n_resamples=4000,
        random_state=np.random.default_rng(0),
    ).confidence_interval
    found = compare(*pair).differences[key]
    assert found.value == pytest.approx(pair[1].metrics[key] - pair[0].metrics[key])
    assert (found.low, found.high) == pytest.approx((low, high), abs=0.06 * (high - low))


def test_the_same_model_in_another_class_order_differs_by_exactly_nothing(pair):
    logits, labels = sample(800)
    backwards = hj.Hierarchy.from_paths(LINEAGES.values(), classes=CLASSES[::-1])
    comparison = compare(pair[0], evaluate(logits[:, ::-1], 5 - labels, backwards))
    assert comparison.notes == []
    assert comparison.differences["mistake_severity"] == (0, 0, 0)


def test_other_examples_get_no_interval(pair):
    logits, labels = sample(800)
    comparison = compare(pair[0], evaluate(logits[::-1], labels[::-1]))
    assert np.isnan(comparison.differences["top1_error"].low)
    assert "examples differ" in comparison.notes[0]


def test_other_hierarchies_are_compared_only_on_the_classes(pair):
    comparison = compare(pair[0], evaluate(*sample(800), hj.Hierarchy.flat(CLASSES)))
    assert set(comparison.differences) == {
        "top1_error",
        "level0/accuracy",
        "level0/calibration_error",
    }


def test_resampled_ap_is_that_of_a_data_set_with_those_copies():
    truth, found = boxes()
    results = detection_results(truth, found)
    copies = np.random.default_rng(0).multinomial(12, np.full(12, 1 / 12))
    grown, more = copy.deepcopy(truth) | {"images": [], "annotations": []}, []
    for image in np.repeat(results.arrays["images"].astype(int), copies).tolist():
        new = {"image_id": len(grown["images"])}
        grown["images"].append({"id": new["image_id"], "width": 200, "height": 200})
        grown["annotations"] += [a | new for a in truth["annotations"] if a["image_id"] == image]
        more += [d | new for d in found if d["image_id"] == image]
    grown["annotations"] = [a | {"id": i} for i, a in enumerate(grown["annotations"], 1)]
    expected = detection_results(grown, more).metrics
    for level in (0, 1):
        by_iou = average_precision(results, level, copies[:, None])
        assert by_iou.mean() == pytest.approx(expected[f"level{level}/AP"])
        assert by_iou[5, 0] == pytest.approx(expected[f"level{level}/AP75"])


def test_ap_has_an_interval_where_it_is_affordable(monkeypatch):
    rough, fine = (detection_results(*boxes(jitter=jitter)) for jitter in (4, 1))
    value, low, high = compare(rough, fine).differences["level1/AP"]
    assert 0 < low < value < high
    monkeypatch.setattr("hierjax.evaluation.comparison.MAX_MATCHES", 1500)
    comparison = compare(rough, fine)
    assert comparison.differences["level1/AP"].value == value
    assert np.isnan(comparison.differences["level1/AP"].low)
    assert comparison.differences["level0/AP"].low > 0
    assert "From level 1 up" in comparison.notes[0]


def width(interval):
    return interval[1] - interval[0]


@pytest.mark.parametrize("distinct_values", [2, 10**6])
def test_groups_of_any_size_are_resampled_whole(distinct_values):
    random = np.random.default_rng(0)
    groups = random.integers(0, 400, 2000)
    values = random.integers(0, distinct_values, 400)[groups] / distinct_values
    sums, sizes = (np.bincount(groups, x)[np.unique(groups)] for x in (values, None))
    expected = scipy.stats.bootstrap(
        [sums, sizes],
        lambda sums, sizes, axis: sums.sum(axis) / sizes.sum(axis),
        paired=True,
        method="percentile",
        n_resamples=4000,
        random_state=random,
    ).confidence_interval
    found = interval_of_mean(values, groups)
    assert found == pytest.approx(tuple(expected), abs=0.08 * width(expected))
    assert width(found) > 2 * width(interval_of_mean(values, np.arange(2000)))


@pytest.mark.parametrize("num_groups", [1, 2])
def test_a_few_groups_that_agree_do_not_narrow_an_interval(num_groups):
    values = np.tile([0.0, 1.0], 100)
    groups = np.arange(200) * num_groups // 200
    assert interval_of_mean(values, groups) == interval_of_mean(values, np.arange(200))


def test_a_difference_in_a_tiny_unit_keeps_its_interval():
    first, second = np.random.default_rng(0).normal(size=(2, 100))
    tiny = interval_of_difference(1e-9 * first, 1e-9 * second, np.arange(100))
    expected = interval_of_difference(first, second, np.arange(100))
    assert 1e9 * np.array(tiny) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("key", ["auprc", "level0/mIoU"])
def test_copies_in_one_group_count_as_one_example(key):
    logits, labels = sample(1200)

    def interval(copies, groups):
        if key == "auprc":
            evaluator = MultilabelEvaluator(TREE, groups=groups)
            batch = {"probs": expit(logits[:120]), "labels": np.eye(6)[labels[:120]]}
        else:
            evaluator = SegmentationEvaluator(TREE, groups=groups)
            probs = softmax(logits, axis=1).reshape(120, 10, 6)
            batch = {"probs": probs, "labels": labels.reshape(120, 10)}
        evaluator.add(np.arange(120 * copies), {k: x.repeat(copies, 0) for k, x in batch.items()})
        return interval_of(evaluator.result(), key)

    once = interval(1, None)
    assert interval(9, np.arange(1080) // 9) == pytest.approx(once, abs=0.05 * width(once))
    assert width(interval(9, None)) == pytest.approx(width(once) / 3, rel=0.25)
