"""Grows the tree level by level: trains the nodes until they are weak, and then splits them."""

import dataclasses
import logging
from collections.abc import Sequence

import chex
import numpy as np

from hierjax.errors import InputError
from hierjax.estimators import mlp
from hierjax.estimators.mlp import Layers
from hierjax.estimators.vmapped_training import (
    Fitter,
    Job,
    Optimization,
    Regularisation,
    WeightedRows,
    typical_gap,
)
from hierjax.hcoc.clustering import Confusion, NeuralGas
from hierjax.hcoc.combination import Inference, network_activations, run_tree
from hierjax.hcoc.splitting import Splitter, no_split
from hierjax.hcoc.tree import Node, append_node, inequality_sides
from hierjax.settings.estimators import HCOCParameters

_BLOCK_ROWS = 8192
_STEPS_PER_SQRT_ROWS = 30
_NOISE_PER_GAP, _MAX_NOISE = 0.6, 0.3
_DECAYS, _DEFAULT_DECAY = (0.25, 2.0, 8.0, 32.0), 2.0
_MIN_TRIAL_ROWS, _MAX_HELD_OUT_ROWS = 200, 10_000
_TRIAL_SHARE = 0.5  # Of the steps, and so of the total decay.
# With max_depth="auto", children must lower the held-out risk by this plus a standard error,
# since overlap alone always helps a little. It is scaled by the square root of the level's size.
_MIN_GAIN = 0.004
# A node is expected to gain this share of its parent's gain, and stays a leaf if that is too low.
_GAIN_DECAY = 0.75

_log = logging.getLogger("hierjax")


@dataclasses.dataclass
class _NodeState:
    """A node while the tree is being built."""

    index: int
    node: Node
    job: Job
    gas: NeuralGas | None
    confusion: Confusion = dataclasses.field(init=False)
    true_activations: np.ndarray = dataclasses.field(init=False)  # For each of `job.rows`.


def grow_tree(
    examples: WeightedRows, splitter: Splitter, parameters: HCOCParameters, seed: int
) -> list[Node]:
    """The trained nodes, level by level."""
    return _Grower(examples, splitter, parameters, seed).grow()


def measure(
    node: Node, examples: WeightedRows, rows: np.ndarray, gas: NeuralGas | None = None
) -> tuple[Confusion, np.ndarray]:
    """A node's confusion on rows of its classes, and its activation of each row's true class."""
    labels = np.searchsorted(node.classes, examples.labels[rows])
    weights = examples.weights[rows] / examples.weights[rows].sum()
    confusion, true_activations = Confusion(len(node.classes), gas), np.zeros(len(rows))
    for block in mlp.blocks(np.arange(len(rows)), _BLOCK_ROWS):
        probs = np.exp(mlp.outputs([node.layers], examples.features, [rows[block]])[0])
        confusion.add(probs, labels[block], weights[block])
        true_activations[block] = probs[np.arange(len(block)), labels[block]]
    return confusion, true_activations


class _Grower:
    def __init__(
        self, examples: WeightedRows, splitter: Splitter, parameters: HCOCParameters, seed: int
    ) -> None:
        self.examples, self.splitter = examples, splitter
        self.parameters, self.seed = parameters, seed
        self.states: list[_NodeState] = []
        self.nodes: list[Node] = []
        self.rng, noise = np.random.default_rng(seed), parameters.noise
        if noise is None:
            noise = min(_NOISE_PER_GAP * typical_gap(examples.features, self.rng), _MAX_NOISE)
        self.fitter = Fitter(examples.features, self.rng)
        decay = parameters.weight_decay
        self.regularisation = Regularisation(_DEFAULT_DECAY if decay is None else decay, noise)

    def grow(self) -> list[Node]:
        labels, is_auto = self.examples.labels, self.parameters.max_depth == "auto"
        all_rows, classes = np.arange(len(labels)), np.unique(labels)
        kept, held, tried = all_rows, all_rows[:0], None
        if len(labels) >= max(_MIN_TRIAL_ROWS, 4 * len(classes)):
            share = min(0.2, _MAX_HELD_OUT_ROWS / len(labels))
            kept, held = self.examples.hold_out(share, self.seed) or (kept, held)
            if len(held) and self.parameters.weight_decay is None:
                tried = self._choose_decay(classes, kept, held)
        _log.info("HCOC trains with weight decay %g and noise %.2g", *self.regularisation[:2])

        if is_auto:
            root = self._add_node(self.splitter.root_name(), None, classes, kept)
            self._grow_by_risk(root, tried, held)
        else:
            level = [self._add_node(self.splitter.root_name(), None, classes, all_rows)]
            while level:
                self._train(level)
                level = [child for state in level for child in self._split(state)]
        activations = [node.own_activations for node in self.nodes]
        for state in self.states:
            if state.node.children:
                sides = inequality_sides(state.node, state.confusion.joint, activations)
                state.node.risk_sides = sides
        return self.nodes

    def _grow_by_risk(self, root: _NodeState, tried: Layers | None, held: np.ndarray) -> None:
        """Chooses the nodes by short trials on held-out rows, and then trains them on all rows."""
        level = [root] if len(held) else []  # Without held-out rows, the root stays a leaf.
        root.gas = root.gas if level else None
        if tried is not None and root.gas is None:
            self._record_round(root, tried)
        elif level:
            self._train(level, _TRIAL_SHARE)
        while level:
            first, min_gain = len(self.nodes), _MIN_GAIN * len(level) ** 0.5
            level = [state for state in level if self._expected_gain(state.node) > min_gain]
            if children := [child for parent in level for child in self._split(parent)]:
                self._train(children, _TRIAL_SHARE)
            stay = [x for x in level if x.node.children and self._gain_bound(x, held) > min_gain]
            self._prune(level, stay, first)
            level = self.states[first:]

        rows = np.arange(len(self.examples.labels))
        for depth in range(self.nodes[-1].depth + 1):
            level = [state for state in self.states if state.node.depth == depth]
            for state in level:
                node, job = state.node, state.job
                parent_state = None if node.parent is None else self.states[node.parent]
                state.job, node.rounds = self._job(node, parent_state, rows, job.layers, job.rng), 0
            self._train(level)

    def _prune(self, parents: list[_NodeState], stay: list[_NodeState], first: int) -> None:
        """Drops the children, which are the nodes from `first` on, of the parents not in `stay`."""
        kept = {parent.index for parent in stay}
        children = [child for child in self.states[first:] if child.node.parent in kept]
        self.states[first:], self.nodes[first:] = children, [child.node for child in children]
        new_indices: dict[int | None, int] = {}
        for index, child in enumerate(children, start=first):
            new_indices[child.index] = child.index = index
        for parent in parents:
            node = parent.node
            if parent.index not in kept:
                node.clusters, node.children = no_split(node)[0], []
            node.children = list(map(new_indices.get, node.children))

    def _expected_gain(self, node: Node) -> float:
        risks = None if node.parent is None else self.nodes[node.parent].held_out_risks
        return np.inf if risks is None else _GAIN_DECAY * (risks[0] - risks[1])

    def _gain_bound(self, parent: _NodeState, held: np.ndarray) -> float:
        """How far children lower a node's risk on its held-out rows, minus a standard error."""
        (features, labels, weights, _), node = self.examples, parent.node
        if not len(rows := held[np.isin(labels[held], node.classes)]):
            return 0.0
        given = self.parameters
        activations, risks = network_activations(features[rows]), []
        for depth in (node.depth, None):
            inference = Inference(given.evaluation, given.competence, given.combination, depth)
            errors = run_tree(self.nodes, activations, len(rows), inference, parent.index).probs
            errors[np.arange(len(rows)), np.searchsorted(node.classes, labels[rows])] -= 1
            risks.append(np.square(errors).sum(axis=1))
        shares = weights[rows] / weights[rows].sum()
        alone, together = node.held_out_risks = float(risks[0] @ shares), float(risks[1] @ shares)
        error = np.linalg.norm(shares * (risks[0] - risks[1] - (alone - together)))
        _log.info("%s: held-out risk %.4f, and %.4f with children", node.name, alone, together)
        return float(alone - together - error)

    def _choose_decay(self, classes: np.ndarray, kept: np.ndarray, held: np.ndarray) -> Layers:
        """Trains one root per candidate, and gives the one with the lowest held-out log-loss.

        No fixed value works, as clean tables need a hundredth of the decay that noisy ones do.
        """
        features, labels, weights, _ = self.examples
        labels = np.searchsorted(classes, labels)
        start = (self._initial_layers(classes, self.rng), kept, labels[kept], weights[kept])
        candidates = [self.regularisation._replace(weight_decay=_TRIAL_SHARE * x) for x in _DECAYS]
        jobs = [Job(*start, choice, np.random.default_rng(self.seed)) for choice in candidates]
        trained = self.fitter.train(jobs, self._optimization(len(labels), _TRIAL_SHARE))
        log_probs = (mlp.outputs([layers], features, [held])[0] for layers in trained)
        best = np.argmax([x[np.arange(len(held)), labels[held]] @ weights[held] for x in log_probs])
        self.regularisation = self.regularisation._replace(weight_decay=_DECAYS[best])
        return trained[best]

    def _optimization(self, rows: float, share: float) -> Optimization:
        """For nodes with about this many examples."""
        given = self.parameters
        steps = given.steps or round(_STEPS_PER_SQRT_ROWS * rows**0.5)
        widest = max(given.hidden_layer_sizes, default=128)
        rate = given.learning_rate or 0.01 * (128 / widest) ** 0.5
        return Optimization(int(np.ceil(share * steps)), given.batch_size, rate)

    def _initial_layers(self, classes: np.ndarray, rng: np.random.Generator) -> Layers:
        hidden = self.parameters.hidden_layer_sizes
        return mlp.initial_layers([self.examples.features.shape[1], *hidden, len(classes)], rng)

    def _add_node(
        self, name: str, parent_state: _NodeState | None, classes: np.ndarray, rows: np.ndarray
    ) -> _NodeState:
        node = Node(name, None, 0, classes)
        if parent_state is not None:
            node.parent, node.depth = parent_state.index, parent_state.node.depth + 1
        node.clusters, _ = no_split(node)
        index = append_node(self.nodes, node)
        rng = np.random.default_rng([self.seed, index + 1])
        job = self._job(node, parent_state, rows, self._initial_layers(classes, rng), rng)
        gas = self.splitter.gas(node)
        job.watch = gas.feed if gas else None
        self.states.append(_NodeState(index, node, job, gas))
        return self.states[-1]

    def _job(
        self,
        node: Node,
        parent_state: _NodeState | None,
        rows: np.ndarray,
        layers: Layers,
        rng: np.random.Generator,
    ) -> Job:
        """A node's training job, on `rows` at the root and else its parent's. Sets its priors."""
        _, labels, weights, _ = self.examples
        focus = np.ones(1)
        if parent_state is not None:
            in_node = np.isin(labels[parent_state.job.rows], node.classes)
            rows = parent_state.job.rows[in_node]
            errors = 1 - parent_state.true_activations[in_node]
            focus = 1 + self.parameters.mistake_focus * errors
        targets = np.searchsorted(node.classes, labels[rows])
        node.priors = np.bincount(targets, weights[rows]) / weights[rows].sum()
        chex.assert_equal_shape([node.priors, node.classes])
        return Job(layers, rows, targets, weights[rows] * focus, self.regularisation, rng)

    def _split(self, state: _NodeState) -> list[_NodeState]:
        node, children = state.node, []
        node.clusters, names = self.splitter.split(node, state.confusion)
        for name, members in zip(names, node.clusters.T, strict=True):
            needs_node = members.sum() > 1
            node.children.append(len(self.nodes) if needs_node else None)
            if needs_node:
                children.append(self._add_node(name, state, node.classes[members], state.job.rows))
        return children

    def _train(self, level: Sequence[_NodeState], share: float = 1.0) -> None:
        rows = sum(len(state.job.rows) for state in level) / len(level)
        optimization, depth = self._optimization(rows, share), level[0].node.depth
        for extra in range(1 + self.parameters.extra_rounds):
            _log.info(
                "Depth %d: training %d node(s) for %d steps", depth, len(level), optimization.steps
            )
            # A node that needs another round is underfitting, so its decay is halved.
            decay = share * self.regularisation.weight_decay / 2**extra
            for state in level:
                state.job.regularisation = self.regularisation._replace(weight_decay=decay)
            trained = self.fitter.train([state.job for state in level], optimization)
            for state, layers in zip(level, trained, strict=True):
                self._record_round(state, layers)
            if not (level := [state for state in level if not state.node.is_weak]):
                return

    def _record_round(self, state: _NodeState, layers: Layers) -> None:
        """Stores a round's weights, and measures the node's confusion and weakness."""
        node, job = state.node, state.job
        job.layers = node.layers = layers
        node.rounds += 1
        state.confusion, state.true_activations = measure(node, self.examples, job.rows, state.gas)
        if not np.isfinite(state.confusion.joint).all():
            raise InputError(f"Training diverged in node {node.name!r}. Lower learning_rate.")
        node.own_activations = state.confusion.joint.diagonal() / node.priors
