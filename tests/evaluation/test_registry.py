"""Every built-in metric is declared, and the name of a custom one means nothing."""

import json

import numpy as np
import pytest
from scipy.special import softmax

from hierjax import InputError
from hierjax.evaluation import ClassificationEvaluator, Results, compare
from hierjax.evaluation.custom_metrics import WithCustomMetrics, check_custom_metrics
from hierjax.evaluation.multilabel import MultilabelEvaluator
from hierjax.evaluation.registry import KINDS, UNKNOWN, Metric
from hierjax.evaluation.segmentation import SegmentationEvaluator
from hierjax.evaluation.temperature import TemperatureScaling
from hierjax.report import print_results
from hierjax.report.sweep_summary import Summary, sweep_tables
from tests.boxes import detection_results
from tests.evaluation.samples import TREE, boxes, sample

LOGITS, LABELS = sample()
PROBS = softmax(LOGITS, axis=1)


def scored(evaluator, **outputs):
    evaluator.add(np.arange(len(outputs["labels"])), outputs)
    return evaluator.result()


def with_custom(name, seed=0):
    metrics = {name: lambda probs, labels, hierarchy: probs.max(-1)}
    evaluator = WithCustomMetrics(ClassificationEvaluator(TREE), metrics, TREE, lambda probs: None)
    return scored(evaluator, probs=softmax(sample(seed=seed)[0], axis=1), labels=LABELS)


def test_every_metric_of_every_kind_is_declared():
    everything = [
        scored(TemperatureScaling(ClassificationEvaluator(TREE), 2), probs=PROBS, labels=LABELS),
        scored(ClassificationEvaluator(TREE), ranking=np.argsort(-PROBS)[:, :3], labels=LABELS),
        scored(MultilabelEvaluator(TREE), probs=PROBS, labels=np.eye(6)[LABELS]),
        scored(
            SegmentationEvaluator(TREE), probs=PROBS.reshape(6, 10, 6), labels=LABELS.reshape(6, 10)
        ),
        detection_results(*boxes()),
    ]
    for results in everything:
        assert [key for key in results.metrics if results.metric(key).unit == UNKNOWN] == []
        assert results.value(KINDS[results.kind].primary) is not None


@pytest.mark.parametrize(
    "name",
    [
        "incoherent",
        "AP",
        "x_error",
        "auprc",
        "level0/AP",
        "a/nodes_run",
        "confident_node/threshold",
    ],
)
def test_the_name_of_a_custom_metric_changes_nothing_else(name, capsys):
    def shown(name):
        named = {"first": with_custom(name), "second": with_custom(name, seed=1)}
        assert named["first"].metric(name) == Metric(name)
        print_results(named)
        print_results(named, verbose=True)
        tables = sweep_tables(Summary({row: [x] for row, x in named.items()}, [0]))
        return f"{capsys.readouterr().out} {tables}"

    neutral = "q" * len(name)
    assert shown(name) == shown(neutral).replace(neutral, name)


def test_a_name_is_taken_only_where_the_kind_has_such_a_metric():
    def check(name, kind, labels):
        check_custom_metrics({name: lambda probs, *_: probs.max(-1)}, kind, labels, TREE)

    check("incoherent", "classification", LABELS)
    with pytest.raises(InputError, match="'incoherent', which is taken"):
        check("incoherent", "multilabel", np.eye(6)[LABELS])
    with pytest.raises(InputError, match="'temperature', which is taken"):
        check("temperature", "classification", LABELS)


def test_custom_metrics_that_version_1_stored_keep_their_values_and_intervals(tmp_path):
    new = with_custom("confidence")
    arrays = {key.replace("custom/", "own/"): array for key, array in new.arrays.items()}
    Results(new.kind, TREE, new.metrics, arrays, {"own_metrics": ["confidence"]}).save(tmp_path)
    document = tmp_path / "evaluation" / "results.json"
    document.write_text(json.dumps(json.loads(document.read_text()) | {"version": 1}))
    old, other = Results.load(tmp_path), with_custom("confidence", seed=1)
    assert list(old.custom_metrics) == ["confidence"]
    assert compare(old, other).differences == compare(new, other).differences
