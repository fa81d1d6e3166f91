"""Exact, vague and wrong answers, calibration, and the metrics of each node."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import precision_recall_fscore_support

import hierjax as hj
from hierjax.calibration import conformal_quantile
from hierjax.evaluation import ClassificationEvaluator, compare
from hierjax.evaluation.guarantee import AnswerCurve, add_guarantee
from hierjax.evaluation.intervals import interval_of
from hierjax.evaluation.nodes import costliest_branch, node_metrics
from hierjax.evaluation.segmentation import SegmentationEvaluator
from hierjax.evaluation.temperature import TemperatureScaling
from tests.boxes import detection_results
from tests.evaluation.samples import CLASSES, DISTANCES, GROUPS, TREE, evaluate, sample

UNDER = np.array([np.isin(range(6), TREE.classes_under(n)) for n in range(TREE.num_nodes)])
LOGITS, LABELS = sample(400)
PROBS = softmax(LOGITS.astype(float), axis=1)


@pytest.fixture(scope="module")
def results():
    return evaluate(LOGITS, LABELS)


def test_each_answer_is_scored_at_a_threshold_that_other_examples_set(results):
    half, nodes = np.random.default_rng(0).permutation(400) % 2 == 1, np.zeros(400, int)
    for own in (half, ~half):
        threshold = hj.calibrate_threshold(PROBS[~own], LABELS[~own], TREE, 0.95)
        nodes[own] = hj.confident_node(PROBS[own], TREE, threshold)
    np.testing.assert_array_equal(results.arrays["guarantee/node"], nodes)
    holds = UNDER[nodes, LABELS]
    expected = {"exact": nodes == LABELS, "vague": holds & (nodes != LABELS), "wrong": ~holds}
    for kind, rows in (expected | {"root": nodes == TREE.root}).items():
        low, high = interval_of(results, f"guarantee/{kind}")
        assert low <= results.metrics[f"guarantee/{kind}"] == rows.mean() <= high
    assert results.metrics["guarantee/flat/vague"] == results.metrics["guarantee/flat/root"]
    assert results.metrics["guarantee/flat/root"] > results.metrics["guarantee/root"]


def test_mistakes_that_are_all_one_level_off_are_no_share():
    found = evaluate(np.eye(6)[[3, 3, 3, 0]], np.zeros(4, int))
    assert interval_of(found, "mistake_severity") == (1, 1)
    assert interval_of(found, "top1_error") == pytest.approx((0.3006, 0.9544), abs=1e-4)


def test_too_few_examples_give_no_guaranteed_metric():
    few = evaluate(LOGITS[:37], LABELS[:37])
    assert not [key for key in few.metrics if key.startswith("guarantee")]
    add_guarantee(few, 0.9)
    assert few.metrics["guarantee/accuracy"] == 0.9


@pytest.mark.parametrize("count", [20, 200])
def test_over_random_splits_an_overconfident_model_keeps_its_promise(count):
    logits, labels = sample(2500)
    answers, random = AnswerCurve.of(evaluate(3 * logits, labels)), np.random.default_rng(0)
    safe, shares = answers.safe_thresholds, []
    for _ in range(300):
        held, new = np.split(random.permutation(2500), [count])
        steps = answers.steps.at(conformal_quantile(safe[held], 0.9))
        shares.append(answers.holds[steps][new].mean())
    error = 3 * np.std(shares) / np.sqrt(len(shares))
    assert 0.9 - error <= np.mean(shares) <= 0.9 + 1 / (count + 1) + error


@pytest.mark.parametrize("key", ["haurc", "flat/haurc"])
def test_haurc_equals_a_sweep_over_all_thresholds(results, key):
    best, node_probs = PROBS.argmax(axis=1), PROBS @ UNDER.T
    allowed = UNDER.T[best] if key == "haurc" else np.eye(TREE.num_nodes, dtype=bool)[best]
    wrong, coverage = [], []
    for threshold in np.unique([0, *node_probs[allowed]]):
        sizes = np.where(allowed & (node_probs > threshold), UNDER.sum(axis=1), 6)
        nodes = np.where(sizes.min(axis=1) < 6, sizes.argmin(axis=1), TREE.root)
        wrong.append(1 - UNDER[nodes, LABELS].mean())
        coverage.append(1 - np.log(sizes.min(axis=1)).mean() / np.log(6))
    area = np.trapezoid(wrong[::-1], coverage[::-1])
    assert results.metrics[key] == pytest.approx(area, abs=1e-5)


def test_the_calibration_error_of_each_level(results):
    for level, names in enumerate(map(np.array, GROUPS)):
        groups = PROBS @ np.equal.outer(names, names)
        confidence, hits = groups.max(axis=1), names[groups.argmax(axis=1)] == names[LABELS]
        bins = np.ceil(15 * confidence)
        gaps = [abs((hits - confidence)[bins == b].sum()) for b in np.unique(bins)]
        found = results.metrics[f"level{level}/calibration_error"]
        assert found == pytest.approx(sum(gaps) / 400, abs=1e-5)


def test_a_fitted_temperature_undoes_overconfidence_on_other_examples():
    # With unit noise, the true posterior is the softmax of skill times these logits.
    logits, labels = sample(2500, skill=1.5)
    scaling = TemperatureScaling(ClassificationEvaluator(TREE))
    for rows in np.array_split(np.arange(2500), 3):
        scaling.add(rows, {"logits": 4 * 1.5 * logits[rows], "labels": labels[rows]})
    scaled = scaling.result()
    assert scaled.metrics["temperature"] == pytest.approx(4, rel=0.1)
    assert len(scaled.arrays["labels"]) == 2500 - 625
    assert scaled.metrics["level0/calibration_error"] < 0.04


def test_each_node_has_the_precision_and_recall_of_scikit_learn(results):
    metrics, best = node_metrics(results), PROBS.argmax(axis=1)
    precision, recall, _, examples = precision_recall_fscore_support(UNDER.T[LABELS], UNDER.T[best])
    np.testing.assert_allclose(metrics[:3], [examples, precision, recall])
    np.testing.assert_allclose(metrics.error, UNDER[:, LABELS][:, best != LABELS].sum(1) / examples)
    np.testing.assert_allclose(metrics.cost, UNDER[:, LABELS] @ DISTANCES[LABELS, best])


def test_the_branch_that_was_spoilt_is_named(results):
    is_fish = UNDER[TREE.index("fish"), LABELS]
    spoilt = evaluate(LOGITS - 3 * is_fish[:, None] * np.eye(6)[LABELS], LABELS)
    assert TREE.names[costliest_branch(node_metrics(spoilt), TREE)] == "fish"
    comparison = compare(results, spoilt)
    (change,) = comparison.worse
    assert (TREE.names[change.node], change.examples) == ("fish", is_fish.sum())
    assert change.is_clear
    assert 0 < change.error.low < change.error.value < change.error.high
    assert comparison.better == []
    assert compare(spoilt, results).better[0].error.value == -change.error.value


def test_pixels_count_at_each_node_and_whole_images_are_resampled():
    evaluator, labels = SegmentationEvaluator(TREE), LABELS.reshape(20, 20).copy()
    labels[:10] = PROBS.argmax(axis=1).reshape(20, 20)[:10]
    for rows in np.array_split(np.arange(20)[::-1], 2):
        evaluator.add(rows, {"probs": PROBS.reshape(20, 20, 6)[rows], "labels": labels[rows]})
    found = evaluator.result()
    right = (PROBS.argmax(axis=1).reshape(20, 20) == labels).sum(axis=1)
    np.testing.assert_array_equal(found.arrays["example/right"], right)
    assert node_metrics(found).error[TREE.root] == pytest.approx(1 - right.sum() / 400)
    low, high = interval_of(found, "level0/accuracy")
    assert high - low == pytest.approx(2 * 1.96 * np.std(right / 20) / np.sqrt(20), rel=0.2)


def test_a_box_is_found_confused_missed_or_stray():
    def box(x, name, **more):
        return {"image_id": 1, "category_id": CLASSES.index(name), "bbox": [x, 0, 9, 9], **more}

    truth = {
        "images": [{"id": 1}],
        "categories": [{"id": i, "name": name} for i, name in enumerate(CLASSES)],
        "annotations": [box(0, "owl"), box(20, "owl"), box(40, "cod")],
    }
    answers = [(0, "owl", 0.9), (21, "oak", 0.8), (70, "fern", 0.7), (40, "cod", 0.1)]
    found = detection_results(truth, [box(x, name, score=p) for x, name, p in answers], TREE)
    names = np.array([*CLASSES, ""])
    pairs = np.c_[names[found.arrays["boxes/labels"]], names[found.arrays["boxes/predicted"]]]
    assert pairs.tolist() == [["owl", "owl"], ["owl", "oak"], ["cod", ""], ["", "fern"]]
    assert found.arrays["boxes/worst"].tolist() == [1, 3, 2]
    assert node_metrics(found).recall[TREE.index("animal")] == 1 / 3
