"""Metrics that are no mean over examples, against scikit-learn."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics as peer

from hierjax import InputError, InputWarning
from hierjax.evaluation import ClassificationEvaluator, custom_metrics
from hierjax.evaluation.custom_metrics import WithCustomMetrics, check_custom_metrics
from hierjax.evaluation.multilabel import MultilabelEvaluator
from hierjax.evaluation.segmentation import SegmentationEvaluator
from tests.evaluation.samples import TREE, sample

LOGITS, LABELS = sample()
PROBS = softmax(LOGITS, axis=1).astype(np.float32)
GAPPED = np.where(np.arange(60) % 7 == 0, -1, LABELS)


def auroc(probs, labels, hierarchy):
    return peer.roc_auc_score(labels, probs, multi_class="ovr")


def seen(probs, labels, hierarchy):
    return np.full(labels.shape, len(labels))


def scored(built_in, metrics, probs, labels, **options):
    evaluator = WithCustomMetrics(built_in(TREE), metrics, TREE, lambda probs: None, **options)
    for rows in np.array_split(np.arange(len(labels)), 3):
        evaluator.add(rows, {"probs": probs[rows], "labels": labels[rows]})
    return evaluator.result()


def test_a_metric_sees_every_example_that_has_a_class():
    labels = np.where(np.arange(60) == 1, TREE.root, GAPPED)
    kept = (labels >= 0) & (labels < 6)
    results = scored(ClassificationEvaluator, {"auroc": auroc, "seen": seen}, PROBS, labels)
    assert results.metrics["auroc"] == pytest.approx(auroc(PROBS[kept], labels[kept], TREE))
    assert results.metrics["seen"] == kept.sum()


def test_pixels_come_as_rows_for_one_number_and_as_batches_otherwise():
    metrics, labels = {"auroc": auroc, "seen": seen}, GAPPED.reshape(6, 2, 5)
    check_custom_metrics(metrics, "segmentation", labels, TREE)
    results = scored(SegmentationEvaluator, metrics, PROBS.reshape(6, 2, 5, 6), labels)
    kept = GAPPED >= 0
    assert results.metrics["auroc"] == pytest.approx(auroc(PROBS[kept], LABELS[kept], TREE))
    assert results.metrics["seen"] == 2


def test_several_labels_per_example():
    metrics, labels = {"m": lambda p, y, h: peer.roc_auc_score(y, p)}, np.eye(6)[LABELS]
    check_custom_metrics(metrics, "multilabel", labels[:2], TREE)
    results = scored(MultilabelEvaluator, metrics, PROBS, labels)
    assert results.metrics["m"] == pytest.approx(peer.roc_auc_score(labels, PROBS))


def test_only_a_value_per_label_has_no_limit_of_size():
    count = custom_metrics._MAX_HELD
    results = scored(ClassificationEvaluator, {"m": seen}, PROBS, LABELS, count=count)
    assert results.metrics["m"] == 20
    with pytest.raises(InputError, match=r"metrics\['m'\] needs all 24.0 GiB"):
        check_custom_metrics({"m": auroc}, "classification", LABELS, TREE, count=count)
    with pytest.raises(InputError, match="save_probabilities needs all"):
        check_custom_metrics({}, "classification", LABELS, TREE, count=count, save_probabilities=1)


@pytest.mark.parametrize("wrong", [None, "0.5", {"a": 1}, (1, 2), [1, [2]], np.ones(6)], ids=repr)
def test_a_wrong_structure_is_named_before_training(wrong):
    with pytest.raises(InputError, match=r"metrics\['m'\] must give one number"):
        check_custom_metrics({"m": lambda *_: wrong}, "classification", LABELS[:2], TREE)


def test_made_up_examples_do_not_stop_a_sound_metric():
    check_custom_metrics({"m": auroc}, "classification", np.zeros(2, int), TREE)
    by_group = {"m": lambda p, y, h: np.asarray(p)[np.arange(60) < 9].mean()}
    with pytest.warns(InputWarning, match=r"metrics\['m'\] fails on made-up examples"):
        check_custom_metrics(by_group, "classification", LABELS[:2], TREE)


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
def test_means_over_classes():
    counts, labels = np.array([101, 500, 100, 20, 19, 0]), np.where(LABELS == 1, 0, GAPPED)
    evaluator = ClassificationEvaluator(TREE, training_counts=counts)
    evaluator.add(np.arange(60), {"probs": PROBS, "labels": labels})
    found, true, answers = evaluator.result().metrics, labels[labels >= 0], PROBS.argmax(1)
    pair = true, answers[labels >= 0]
    assert found["balanced_accuracy"] == pytest.approx(peer.balanced_accuracy_score(*pair))
    assert found["macro_f1"] == pytest.approx(peer.f1_score(*pair, average="macro"))
    for band, classes in {"head": [0], "middle": [2, 3], "tail": [4, 5]}.items():
        expected = peer.recall_score(*pair, labels=classes, average="macro")
        assert found[f"{band}/accuracy"] == pytest.approx(expected)
    with pytest.raises(InputError, match="for each of the 6 classes"):
        ClassificationEvaluator(TREE, training_counts=counts[1:])
