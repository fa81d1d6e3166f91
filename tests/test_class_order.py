"""Names outrank positions, and a guessed order of the classes never meets scores."""

import jax
import numpy as np
import pandas
import pytest

import hierjax as hj
from hierjax.evaluation import ClassificationEvaluator

NESTED = {"bird": ["crow", "owl"], "fish": ["cod"]}
TREE = hj.Hierarchy.from_dict(NESTED, classes="sorted")
PROBS, LABELS = np.array([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]], np.float32), np.array([0, 1])


def evaluated(probs, hierarchy):
    evaluator = ClassificationEvaluator(hierarchy)
    evaluator.add([0, 1], {"probs": probs, "labels": LABELS})
    return evaluator.result().arrays["predicted"]


USES = {
    "loss": lambda x, h: hj.multilevel_cross_entropy(x, LABELS, h, (0.5, 0.5)),
    "focal loss": lambda x, h: hj.multilevel_focal_loss(x, LABELS, h, (0.5, 0.5)),
    "hxe": lambda x, h: hj.hxe_loss(x, LABELS, h),
    "sum": lambda x, h: hj.aggregate_sum(x, h.levels[1]),
    "union": lambda x, h: hj.aggregate_union(x, h.levels[1]),
    "decoding": lambda x, h: hj.confident_node(x, h, 0.5),
    "metrics": lambda x, h: hj.severity_metrics(x, LABELS, h, ks=(1,))["distance@1"],
    "levels": lambda x, h: hj.level_accuracy(x, LABELS, h),
    "evaluator": evaluated,
}


@pytest.mark.parametrize("use", USES)
def test_a_hierarchy_without_an_order_is_refused_however_it_is_passed_on(use, tmp_path):
    guessed = hj.Hierarchy.from_dict(NESTED)
    guessed.save(tmp_path / "saved.json")
    for hierarchy in (guessed, *map(hj.load_hierarchy, (guessed, tmp_path / "saved.json"))):
        with pytest.raises(hj.InputError, match="classes='file'"):
            USES[use](PROBS, hierarchy)
    assert hj.load_hierarchy(guessed, classes="sorted") == TREE


def test_it_is_refused_under_jit_and_in_nms_too():
    guessed = hj.Hierarchy.from_edges([("a", "x"), ("a", "y"), ("b", "z")])
    with pytest.raises(hj.InputError, match="classes="):
        jax.jit(USES["loss"])(PROBS, guessed)
    with pytest.raises(hj.InputError, match="classes="):
        hj.detection.multilevel_nms(np.ones((2, 4)), PROBS, guessed)


@pytest.mark.parametrize("use", USES)
def test_the_columns_of_a_frame_are_matched_by_name(use):
    frame, expected = pandas.DataFrame(PROBS, columns=TREE.classes), USES[use](PROBS, TREE)
    shuffled = frame.iloc[:, ::-1].rename(columns=str.title).assign(id=["a", "b"])
    for scores in (shuffled, pandas.DataFrame(PROBS), pandas.DataFrame(PROBS).add_prefix("p")):
        np.testing.assert_allclose(USES[use](scores, TREE), expected, rtol=1e-6)
    with pytest.raises(hj.InputError, match="'owl' has 0"):
        USES[use](frame.rename(columns={"owl": "hen"}), TREE)
