import math
from fractions import Fraction

import chex
import jax
import numpy as np
import pytest

import hierjax as hj
from hierjax.calibration import _decimals, _traced_rank, conformal_rank, examples_needed
from hierjax.decoding import confident_nodes
from tests import plain
from tests.plain import PETS, strict_ranks  # noqa: F401

# Sixty-fourths add up exactly, so ties are real and frequent.
RNG = np.random.default_rng(0)
PROBS = (RNG.multinomial(64, RNG.dirichlet(np.full(24, 0.1), 60)) / 64).astype("f")
LABELS = np.array([RNG.choice(24, p=row) for row in PROBS])


@pytest.mark.parametrize("scores", ["softmax", "sigmoid"])
@pytest.mark.parametrize("dag", [False, True])
def test_the_threshold_equals_a_search_over_all_thresholds(dag, scores):
    hierarchy = plain.random_hierarchy(2 * dag, dag=dag)
    node_probs = hj.node_probabilities(PROBS, hierarchy, scores=scores)
    thresholds = np.unique([0, *np.ravel(node_probs)]).astype("f")
    answers = np.asarray(confident_nodes(node_probs, hierarchy, thresholds))
    under = np.array([plain.under(hierarchy, node) for node in range(hierarchy.num_nodes)])
    stays_right = np.minimum.accumulate(under[answers, LABELS[:, None]][:, ::-1], 1)[:, ::-1]
    safe = np.sort(thresholds[stays_right.argmax(1)])
    for accuracy in (0.01, 0.5, 0.6, 0.8, 0.95):
        found = hj.calibrate_threshold(PROBS, LABELS, hierarchy, accuracy, scores=scores)
        assert type(found) is float
        assert found == safe[math.ceil(61 * accuracy) - 1]


@pytest.mark.slow
class TestUnlabelledExamples(chex.TestCase):
    hierarchy, labels = plain.random_hierarchy(0), np.where(np.arange(60) < 39, LABELS, -1)

    @chex.variants(with_jit=True, without_jit=True)
    def test_they_are_left_out_with_any_leading_axes(self):
        batch = PROBS.reshape(6, 10, 24), self.labels.reshape(6, 10)
        found = self.variant(hj.calibrate_threshold)(*batch, self.hierarchy, 0.8)
        assert found == hj.calibrate_threshold(PROBS[:39], LABELS[:39], self.hierarchy, 0.8)

    def test_a_bad_label_among_them_gives_nan_under_jit(self):
        calibrate = jax.jit(hj.calibrate_threshold)
        assert np.isnan(calibrate(PROBS, self.labels + 9, self.hierarchy, 0.8))


def test_ranks_are_those_of_exact_arithmetic():
    counts = np.arange(2000)
    for share in [Fraction(n, 100) for n in range(1, 100)] + [Fraction(999, 1000)]:
        exact = -(-(counts + 1) * share.numerator // share.denominator)
        assert (conformal_rank(counts, float(share)) == exact).all()
        assert examples_needed(float(share)) == np.argmax(exact <= counts)


def test_where_only_the_root_is_safe_a_warning_says_why():
    probs = np.tile([0.5, 0.25, 0.25], (19, 1))
    assert hj.calibrate_threshold(probs, np.ones(19, int), PETS, 0.95) == 0.5
    with pytest.warns(hj.InputWarning, match="takes at least 19 .* there are 18"):
        assert hj.calibrate_threshold(probs, [-1] + [0] * 18, PETS, 0.95) == 1
    with pytest.warns(hj.InputWarning, match="temperature"):
        assert hj.calibrate_threshold(probs == 0.5, [1] * 19, PETS, 0.95) == 1


@pytest.mark.parametrize(
    ("probs", "accuracy", "message"),
    [
        ([0.5, 0.5, 0], 95, "such as 0.95, not 95"),
        ([0.5, 0.5, 0], 1, "No number of examples"),
        ([3.0, -1, 0], 0.5, "If these are logits"),
        ([np.nan, 0, 0], 0.5, "holds NaN"),
    ],
)
def test_mistakes_get_a_clear_message(probs, accuracy, message):
    with pytest.raises(hj.InputError, match=message):
        hj.calibrate_threshold([probs], [0], PETS, accuracy)


@pytest.mark.parametrize("share", ["0.07", "0.95", "0.99999", "2/3", "0.123456789"])
def test_the_traced_rank_is_exact_for_any_count(share):
    counts = np.append(np.arange(300), np.arange(10**8 - 150, 10**8 + 150)).astype(np.int32)
    expected = [math.ceil((count + 1) * Fraction(share)) for count in counts.tolist()]
    assert jax.jit(_traced_rank)(counts, _decimals(float(Fraction(share)))).tolist() == expected
