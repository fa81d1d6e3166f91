import pytest

import hierjax as hj
from hierjax.answering import AnswerOptions, AnswerRule
from hierjax.training.answers import Decision

PETS = hj.Hierarchy.from_dict({"cat": ["manx", "rex"], "dog": ["pug"]}, classes="file")


@pytest.mark.parametrize(("scores", "scale"), [("softmax", 1), ("sigmoid", 2)])
@pytest.mark.parametrize(
    ("rank_by", "label", "share"), [("score", "pug", 0.4), ("expected_distance", "manx", 0.35)]
)
def test_the_best_class_follows_the_ranking(scores, scale, rank_by, label, share):
    # The expected distances are 1.05, 1.15 and 1.2.
    probs = [[0.35 * scale, 0.25 * scale, 0.4 * scale]]
    (answer,) = Decision(AnswerRule(PETS, scores=scores), rank_by).answers(["a"], probs)
    assert (answer.label, answer.probability) == (label, pytest.approx(share * scale))


@pytest.mark.parametrize(
    ("threshold", "rank_by", "message"),
    [(50, "score", "from 0 to 1"), (0.5, "expected-distance", "Did you mean 'expected_distance'")],
)
def test_a_decision_that_cannot_be_made_is_refused(threshold, rank_by, message):
    with pytest.raises(hj.InputError, match=message):
        Decision(AnswerRule.calibrated(PETS, AnswerOptions(threshold=threshold)), rank_by)
