"""Trains the networks of a `HierarchicalClassifier`, with hyperparameters that suit the data."""

import dataclasses
import functools
import itertools
import logging
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from hierjax.errors import InputError
from hierjax.estimators import mlp
from hierjax.estimators.column_reader import Matrix
from hierjax.estimators.discriminant import discriminant
from hierjax.estimators.mlp import Layers
from hierjax.estimators.objectives import Objective, OneLabel
from hierjax.estimators.vmapped_training import (
    Fitter,
    Job,
    Optimization,
    Regularisation,
    WeightedRows,
    cross_entropy,
    typical_gap,
)
from hierjax.settings.estimators import ClassifierParameters

_HIDDEN, _WIDE, _MOSTLY_ZERO = (256, 256), 128, 0.25
_STEPS_PER_ROOT_OF_ROWS = 20
_LEAST_STEPS = 200
_SPARSE_STEPS, _SPARSE_EPOCHS = 100, 6
_TRIAL_SHARE = 0.4  # Of the steps.
_MIN_TRIAL_ROWS, _MAX_HELD_OUT_ROWS, _MAX_HELD_OUT_CELLS = 100, 4000, 2**23
_FEW_ROWS, _MEMBERS = 5000, 3  # With few rows, the mean of several networks is better and cheap.
_ROWS_PER_COLUMN = 5  # A discriminant needs this many to estimate the covariance.
_MAX_WEIGHTS = 250_000_000  # Training takes about 16 bytes for each.
_WARM_SAVING = 10  # From a discriminant, training takes this many times fewer steps.

# Each grid runs from weak to strong regularisation, and the search starts in its middle.
_PENALTIES = (0.002, 0.015, 0.1, 0.5, 2.5)
_DECAYS_AND_DROPOUTS = ((0.25, 0.0), (1.0, 0.1), (4.0, 0.3), (8.0, 0.5), (16.0, 0.7))
_NOISES_PER_GAP, _LINEAR_NOISES_PER_GAP = (0.0, 0.3, 0.7, 1.2, 2.0), (0.0, 0.6, 1.3, 2.2, 3.5)

_log = logging.getLogger("hierjax")


def train_networks(
    examples: WeightedRows,
    bias: np.ndarray,
    loss: Objective,
    parameters: ClassifierParameters,
    seed: int,
) -> tuple[list[Layers], list[dict[str, Any]]]:
    """The networks, whose outputs start at `bias`, and the settings of each shape of them.

    Those of the `parameters` that are None are chosen here.
    """
    count, (_, width) = len(examples.labels), examples.features.shape
    is_sparse, hidden = sparse.issparse(examples.features), parameters.hidden_layer_sizes
    shape = (() if is_sparse else _HIDDEN) if hidden is None else tuple(hidden)
    split = _trial_split(examples, loss, seed)
    model_of = functools.partial(_Model, examples, bias, loss, parameters, seed, split=split)
    models = [model_of(shape)]
    if hidden is None and not is_sparse and width >= _WIDE:
        # On embeddings, a linear model is often the better one.
        is_warm = count >= max(_FEW_ROWS, _ROWS_PER_COLUMN * width)
        is_warm &= isinstance(loss, OneLabel) and not loss.is_coarse
        models.insert(0, model_of((), is_warm=is_warm and not _is_bag_of_words(examples.features)))
    if split and models[0].is_warm:
        # The network's trials take most of the time, so it gets more only if its first wins.
        linear, deep = models
        risks, first = linear.trial(linear.best).risks, deep.trial(_middle(deep.grids)).risks
        if not _is_lower(first, risks, errors=2):
            deep.best = _middle(deep.grids)
    if split and models[1:]:  # Their mean, unless one alone is better.
        probs = np.array([model.trial(model.best).probs for model in models])
        of_mean = models[0].risks(probs.mean(axis=0))
        best = min(models, key=lambda model: model.trial(model.best).risks.sum())
        models = [best] if _is_lower(best.trial(best.best).risks, of_mean) else models

    is_small = count < _FEW_ROWS and models[-1].hidden and not is_sparse
    members = parameters.n_networks or (_MEMBERS if is_small else 1)
    networks: list[Layers] = []
    chosen = []
    for model in models:
        used = {"hidden_layer_sizes": model.hidden, "n_networks": members, **model.best._asdict()}
        used |= {
            k: getattr(model.optimization, k) for k in ("steps", "batch_size", "learning_rate")
        }
        _log.info("Training with %s.", ", ".join(f"{key}={value}" for key, value in used.items()))
        networks += map(model.fitted, range(members))
        chosen.append(used)
    return networks, chosen


def train_folds(
    examples: WeightedRows,
    folds: list[np.ndarray],
    loss: Objective,
    parameters: ClassifierParameters,
    seed: int,
) -> list[Layers]:
    """A network for each of these sets of rows. They are trained side by side, as one ensemble."""
    features, bias = examples.features, np.zeros(loss.hierarchy.num_classes)
    hidden = () if sparse.issparse(features) or features.shape[1] >= _WIDE else _HIDDEN
    split = _trial_split(examples, loss, seed)
    model = _Model(examples, bias, loss, parameters, seed, hidden, split)
    share = np.clip(_LEAST_STEPS / model.optimization.steps, _TRIAL_SHARE, 1)
    networks = model.train(folds, model.best, share)
    return [[(kernel / model.row_norm, first), *rest] for (kernel, first), *rest in networks]


def _trial_split(
    examples: WeightedRows, loss: Objective, seed: int
) -> tuple[np.ndarray, np.ndarray] | None:
    """The rows that trials train on and are scored on, if there are enough."""
    count = len(examples.labels)
    strata = examples.labels if examples.labels.ndim == 1 else np.zeros(count)
    if count < max(_MIN_TRIAL_ROWS, 3 * len(np.unique(strata))):
        return None
    most = min(_MAX_HELD_OUT_ROWS, _MAX_HELD_OUT_CELLS / loss.hierarchy.num_nodes)
    return examples.hold_out(min(0.2, max(most, _MIN_TRIAL_ROWS) / count), seed)


class _Trial(NamedTuple):
    risks: np.ndarray  # Each held-out row's share of the risk.
    probs: np.ndarray | None  # Of those rows, if the model may be averaged with another.
    scale: float  # Of the logits, at which the risk is least.


@dataclasses.dataclass
class _Model:
    """One shape of network. `split` has the rows that trials train on and are scored on."""

    examples: WeightedRows
    bias: np.ndarray
    loss: Objective
    parameters: ClassifierParameters
    seed: int
    hidden: tuple[int, ...]
    split: tuple[np.ndarray, np.ndarray] | None
    is_warm: bool = False  # Whether it is linear and starts from a discriminant, not from zero.

    def __post_init__(self) -> None:
        features, rng = self.examples.features, np.random.default_rng([self.seed, 1])
        _check_size([features.shape[1], *self.hidden, len(self.bias)])
        self.row_norm = 1.0  # What the rows were divided by.
        is_automatic = (
            self.parameters.weight_decay is None and self.parameters.learning_rate is None
        )
        if is_automatic and not self.hidden and _is_bag_of_words(features):
            self.row_norm = float(np.linalg.norm(features) / len(features) ** 0.5)
            features = sparse.csr_array(features / self.row_norm)
            self.examples = self.examples._replace(features=features)
        self.optimization = _optimization(
            self.parameters, features, self.hidden, self.loss, self.is_warm
        )
        self.fitter = Fitter(features, rng, dropout_units=sum(self.hidden))
        self.trials: dict[Regularisation, _Trial] = {}
        self.grids = _grids(features, self.hidden, self.parameters, rng, self.is_warm)

    @functools.cached_property
    def best(self) -> Regularisation:
        return _search(self.grids, self._is_better)

    def train(
        self, folds: list[np.ndarray], regularisation: Regularisation, share: float, number: int = 0
    ) -> list[Layers]:
        """A new network for each set of rows, after a share of the steps."""
        features, labels, weights, _ = self.examples
        rng = np.random.default_rng([self.seed, 2, number])
        sizes = [features.shape[1], *self.hidden, len(self.bias)]
        layers = mlp.initial_layers(sizes, rng)
        layers[-1] = np.zeros(sizes[-2:], np.float32), self.bias.astype(np.float32)
        steps = math.ceil(share * self.optimization.steps)
        jobs = [Job(layers, x, labels[x], weights[x], regularisation, rng) for x in folds]
        for job in jobs if self.is_warm else ():
            job.layers = discriminant(features[job.rows], job.labels, job.weights, len(self.bias))
        networks = self.fitter.train(jobs, dataclasses.replace(self.optimization, steps=steps))
        if not np.isfinite(mlp.packed(networks)).all():
            raise InputError("Training diverged. Lower learning_rate.")
        return networks

    def fitted(self, number: int) -> Layers:
        """A network for the rows as they were given, trained on all of them."""
        (layers,) = self.train([np.arange(len(self.examples.labels))], self.best, 1, number)
        if self.hidden or not sparse.issparse(self.examples.features):
            return layers
        # The penalty that ranks classes best leaves a linear model underconfident.
        scale = self.trials[self.best].scale if self.best in self.trials else 1.0
        return [(scale / self.row_norm * kernel, scale * bias) for kernel, bias in layers]

    def trial(self, regularisation: Regularisation) -> _Trial:
        if regularisation not in self.trials:
            assert self.split is not None
            share = 1 if self.is_warm else _TRIAL_SHARE
            (layers,) = self.train([self.split[0]], regularisation, share)
            logits = mlp.logits_of(layers, self.examples.features[self.split[1]])
            scaled = ((self.loss.probabilities(x * logits), x) for x in self.loss.scales)
            is_kept = not sparse.issparse(self.examples.features) or bool(self.row_norm != 1)
            found = (_Trial(self.risks(p), p if is_kept else None, scale) for p, scale in scaled)
            self.trials[regularisation] = min(found, key=lambda trial: trial.risks.sum())
            risk = self.trials[regularisation].risks.sum()
            _log.debug("%s, %s: held-out risk %.4f", self.hidden, regularisation, risk)
        return self.trials[regularisation]

    def risks(self, probs: np.ndarray) -> np.ndarray:
        assert self.split is not None
        labels, weights = (array[self.split[1]] for array in self.examples[1:3])
        return weights / weights.sum() * self.loss.risk(probs, labels)

    def _is_better(self, tried: Regularisation, best: Regularisation) -> bool:
        """Prefers stronger regularisation when the validation risks are close."""
        if self.split is None:
            return False
        errors = -0.5 if tried > best else 1
        return _is_lower(self.trial(tried).risks, self.trial(best).risks, errors)


def _check_size(sizes: list[int]) -> None:
    if (count := sum(m * n for m, n in itertools.pairwise(sizes))) > _MAX_WEIGHTS:
        raise InputError(
            f"A model from {sizes[0]:,} features to {sizes[-1]:,} classes would have {count:,} "
            f"weights, and the limit is {_MAX_WEIGHTS:,}. Keep fewer features, embed texts with "
            "encoder=, or give it a narrow hidden layer, as in hidden_layer_sizes=(256,)."
        )


def _is_bag_of_words(features: Matrix) -> bool:
    """Whether dense rows are a bag of words. A linear model learns those best as sparse ones."""
    is_wide = not sparse.issparse(features) and features.shape[1] >= _WIDE
    return bool(is_wide and 0 < np.count_nonzero(features) < _MOSTLY_ZERO * features.size)


def _is_lower(risks: np.ndarray, others: np.ndarray, errors: float = 1) -> bool:
    """Whether the total risk is lower by more than `errors` standard errors."""
    gains = others - risks
    return bool(gains.sum() > errors * np.linalg.norm(gains - gains.mean()))


def _optimization(
    parameters: ClassifierParameters,
    features: Matrix,
    hidden: Sequence[int],
    loss: Objective,
    is_warm: bool,
) -> Optimization:
    count, width = features.shape
    if sparse.issparse(features):  # A step updates every word's weights, so steps are few.
        size = int(np.clip(mlp.padded_size(count * _SPARSE_EPOCHS // _SPARSE_STEPS), 256, 4096))
        steps = max(_SPARSE_STEPS, _SPARSE_EPOCHS * count // size) * (3 if hidden else 1)
        rate = 0.01 if hidden else 0.4
    else:
        size, steps = 128, max(_LEAST_STEPS, round(_STEPS_PER_ROOT_OF_ROWS * count**0.5))
        rate = 0.01 * (128 / max(hidden, default=max(width, 16))) ** 0.5
        if is_warm:
            size, steps, rate = 2 * size, max(_LEAST_STEPS, steps // _WARM_SAVING), 0.6 * rate
    return Optimization(
        parameters.steps or steps,
        parameters.batch_size or size,
        parameters.learning_rate or round(rate, 4),
        cross_entropy if loss.is_plain else loss,  # That one is compiled once for any classes.
    )


def _grids(
    features: Matrix,
    hidden: Sequence[int],
    parameters: ClassifierParameters,
    rng: np.random.Generator,
    is_warm: bool,
) -> list[list[dict[str, float]]]:
    """The values to try, with those that the user gave held fixed."""
    if sparse.issparse(features):
        grids = [[{"weight_decay": p, "dropout": 0.5 if hidden else 0.0} for p in _PENALTIES]]
    else:
        gap = typical_gap(features, rng)
        noises = _NOISES_PER_GAP if hidden else _LINEAR_NOISES_PER_GAP
        grids = [
            [{"weight_decay": w, "dropout": d if hidden else 0.0} for w, d in _DECAYS_AND_DROPOUTS],
            [{"noise": round(share * gap, 3)} for share in noises],
        ]
        if is_warm:  # So few steps hardly overfit, and the choice matters little.
            grids = [grids[0][:1], grids[1][1:2]]
    given = {k: x for k in Regularisation._fields if (x := getattr(parameters, k)) is not None}
    return [[{k: given.get(k, x) for k, x in point.items()} for point in grid] for grid in grids]


def _middle(grids: list[list[dict[str, float]]]) -> Regularisation:
    return Regularisation(**{k: x for grid in grids for k, x in grid[len(grid) // 2].items()})


def _search(
    grids: list[list[dict[str, float]]],
    is_better: Callable[[Regularisation, Regularisation], bool],
) -> Regularisation:
    """A coordinate search: moves along each grid in turn, for as long as that is better."""
    best = _middle(grids)
    for grid in grids:
        middle, start = len(grid) // 2, best
        for way in (grid[middle + 1 :], grid[:middle][::-1]):
            for point in way if best == start else ():
                if (tried := best._replace(**point)) == best:
                    continue
                if not is_better(tried, best):
                    break
                best = tried
    return best
