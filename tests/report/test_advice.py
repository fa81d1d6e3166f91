import numpy as np
import pytest
from scipy import special

import hierjax as hj
from hierjax.evaluation import ClassificationEvaluator
from hierjax.report.advice import sentences
from hierjax.report.sections.vague_answers import branch_table

TREE = hj.Hierarchy.from_dict({"common": ["a", "b", "c"], "rare": ["x", "y", "z"]}, classes="file")
TAIL, EVEN = np.repeat([0.32, 0.04 / 3], 3), np.full(6, 1 / 6)


def results_of(prior, *, sharpness=1.0, learnt=None):
    """The true posterior, unless it is sharpened or has learnt another prior."""
    rng = np.random.default_rng(0)
    labels = rng.choice(6, 3000, p=prior)
    logits = 2 * rng.normal(2 * np.eye(6)[labels]) + np.log(prior if learnt is None else learnt)
    evaluator = ClassificationEvaluator(TREE, accuracy=0.9, training_counts=np.round(900 * prior))
    probs = special.softmax(sharpness * logits, axis=1)
    evaluator.add(np.arange(3000), {"probs": probs, "labels": labels})
    return evaluator.result()


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ({"prior": TAIL}, ["--balanced", "Class weights"]),
        ({"prior": EVEN}, []),
        ({"prior": TAIL, "learnt": EVEN}, []),
        ({"prior": EVEN, "sharpness": 0.5}, ["underconfident"]),
        ({"prior": EVEN, "sharpness": 3}, ["overconfident"]),
    ],
)
def test_advice_is_given_only_for_its_cause(model, expected):
    found = list(sentences(results_of(**model)))
    assert len(found) == len(expected)
    assert all(word in sentence for word, sentence in zip(expected, found, strict=True))


def test_each_branch_has_its_share_of_wrong_answers():
    results = results_of(TAIL)
    labels, nodes = results.arrays["labels"], results.arrays["guarantee/node"]
    is_wrong = np.array(
        [x not in (y, *TREE.ancestors(y)) for x, y in zip(nodes, labels, strict=True)]
    )
    rare, common = branch_table(results).rows
    for row, name, is_inside in [(rare, "rare", labels > 2), (common, "common", labels < 3)]:
        exact, wrong = (f"{100 * x[is_inside].mean():.1f}" for x in (nodes == labels, is_wrong))
        assert [*row[:3], row[4]] == [name, f"{is_inside.sum():,}", exact, wrong]
