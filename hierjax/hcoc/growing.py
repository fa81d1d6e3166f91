"""Grows the tree: train a level, keep at the nodes that are not yet weak, split, go down."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hierjax.errors import InputError
from hierjax.estimators import network
from hierjax.estimators.fitting import (
    Fitter,
    Job,
    Optimization,
    Regularisation,
    WeightedRows,
    typical_gap,
)
from hierjax.estimators.network import Layers
from hierjax.hcoc.clustering import Confusion, NeuralGas
from hierjax.hcoc.combination import Inference, network_activations, run_tree
from hierjax.hcoc.splitting import Splitter, no_split
from hierjax.hcoc.tree import Node, append_node, inequality_sides

_BLOCK_ROWS = 8192
_STEPS_PER_ROOT_OF_ROWS = 30
_NOISE_PER_GAP, _MAX_NOISE = 0.6, 0.3
_DECAYS, _UNTRIED_DECAY = (0.25, 2.0, 8.0, 32.0), 2.0
_MIN_TRIAL_ROWS, _MAX_HELD_OUT_ROWS = 200, 10_000
_TRIAL_SHARE = 0.5  # Of the steps, and so of the total decay.
# With max_depth="auto", children must lower the held-out risk by this plus a standard error. It
# grows with the root of a level's nodes, each of which counts for less: overlap alone always helps.
_LEAST_GAIN = 0.004
_GAIN_PASSED_ON = 0.75  # Gains shrink with depth. A node that this leaves too little is not tried.

_log = logging.getLogger("hierjax")


@dataclasses.dataclass
class _Trainee:
    """A node while the tree is being built."""

    index: int
    node: Node
    job: Job
    gas: NeuralGas | None
    confusion: Confusion = dataclasses.field(init=False)
    true_activations: np.ndarray = dataclasses.field(init=False)  # For each of `job.rows`.


def grow_tree(
    examples: WeightedRows, splitter: Splitter, parameters: Mapping[str, Any], seed: int
) -> list[Node]:
    """The trained nodes, level by level. `parameters` are the estimator's."""
    return _Grower(examples, splitter, parameters, seed).grow()


def measure(
    node: Node, examples: WeightedRows, rows: np.ndarray, gas: NeuralGas | None = None
) -> tuple[Confusion, np.ndarray]:
    """A node's confusion on rows of its classes, and its activation of each row's own class."""
    labels = np.searchsorted(node.classes, examples.labels[rows])
    weights = examples.weights[rows] / examples.weights[rows].sum()
    confusion, true_activations = Confusion(len(node.classes), gas), np.zeros(len(rows))
    for block in network.blocks(np.arange(len(rows)), _BLOCK_ROWS):
        probs = np.exp(network.outputs([node.layers], examples.features, [rows[block]])[0])
        confusion.add(probs, labels[block], weights[block])
        true_activations[block] = probs[np.arange(len(block)), labels[block]]
    return confusion, true_activations


class _Grower:
    def __init__(
        self, examples: WeightedRows, splitter: Splitter, parameters: Mapping[str, Any], seed: int
    ) -> None:
        self.examples, self.splitter = examples, splitter
        self.parameters, self.seed = parameters, seed
        self.trainees: list[_Trainee] = []
        self.nodes: list[Node] = []
        self.rng, noise = np.random.default_rng(seed), parameters["noise"]
        if noise is None:
            noise = min(_NOISE_PER_GAP * typical_gap(examples.features, self.rng), _MAX_NOISE)
        self.fitter = Fitter(examples.features, self.rng)
        decay = parameters["weight_decay"]
        self.regularisation = Regularisation(_UNTRIED_DECAY if decay is None else decay, noise)

    def grow(self) -> list[Node]:
        labels, is_auto = self.examples.labels, self.parameters["max_depth"] == "auto"
        everything, classes = np.arange(len(labels)), np.unique(labels)
        kept, held, tried = everything, everything[:0], None
        if len(labels) >= max(_MIN_TRIAL_ROWS, 4 * len(classes)):
            share = min(0.2, _MAX_HELD_OUT_ROWS / len(labels))
            kept, held = self.examples.hold_out(share, self.seed) or (kept, held)
            if len(held) and self.parameters["weight_decay"] is None:
                tried = self._choose_decay(classes, kept, held)
        _log.info("HCOC trains with weight decay %g and noise %.2g", *self.regularisation[:2])

        if is_auto:
            root = self._enlist(self.splitter.root_name(), None, classes, kept)
            self._grow_by_risk(root, tried, held)
        else:
            level = [self._enlist(self.splitter.root_name(), None, classes, everything)]
            while level:
                self._train(level)
                level = [child for trainee in level for child in self._split(trainee)]
        own = [node.own_activations for node in self.nodes]
        for trainee in self.trainees:
            if trainee.node.children:
                sides = inequality_sides(trainee.node, trainee.confusion.joint, own)
                trainee.node.risk_sides = sides
        return self.nodes

    def _grow_by_risk(self, root: _Trainee, tried: Layers | None, held: np.ndarray) -> None:
        """Tries each level briefly without the held rows. What stays goes on with all rows."""
        level = [root] if len(held) else []  # Few rows can show no gain.
        root.gas = root.gas if level else None
        if tried is not None and root.gas is None:
            self._take(root, tried)
        elif level:
            self._train(level, _TRIAL_SHARE)
        while level:
            first, least = len(self.nodes), _LEAST_GAIN * len(level) ** 0.5
            level = [trainee for trainee in level if self._gain_above(trainee.node) > least]
            if children := [child for parent in level for child in self._split(parent)]:
                self._train(children, _TRIAL_SHARE)
            stay = [x for x in level if x.node.children and self._sure_gain(x, held) > least]
            self._prune(level, stay, first)
            level = self.trainees[first:]

        rows = np.arange(len(self.examples.labels))
        for depth in range(self.nodes[-1].depth + 1):
            level = [trainee for trainee in self.trainees if trainee.node.depth == depth]
            for trainee in level:
                node, job = trainee.node, trainee.job
                above = None if node.parent is None else self.trainees[node.parent]
                trainee.job, node.rounds = self._job(node, above, rows, job.layers, job.rng), 0
            self._train(level)

    def _prune(self, parents: list[_Trainee], stay: list[_Trainee], first: int) -> None:
        """Drops the children, which are the nodes from `first` on, of all parents but some."""
        kept = {parent.index for parent in stay}
        children = [child for child in self.trainees[first:] if child.node.parent in kept]
        self.trainees[first:], self.nodes[first:] = children, [child.node for child in children]
        places: dict[int | None, int] = {}
        for place, child in enumerate(children, start=first):
            places[child.index] = child.index = place
        for parent in parents:
            node = parent.node
            if parent.index not in kept:
                node.clusters, node.children = no_split(node)[0], []
            node.children = list(map(places.get, node.children))

    def _gain_above(self, node: Node) -> float:
        risks = None if node.parent is None else self.nodes[node.parent].held_out_risks
        return np.inf if risks is None else _GAIN_PASSED_ON * (risks[0] - risks[1])

    def _sure_gain(self, parent: _Trainee, held: np.ndarray) -> float:
        """How far children lower a node's risk on its held rows, less a standard error."""
        (features, labels, weights, _), node = self.examples, parent.node
        if not len(rows := held[np.isin(labels[held], node.classes)]):
            return 0.0
        rule = [self.parameters[key] for key in ("evaluation", "competence", "combination")]
        activations, risks = network_activations(features[rows]), []
        for depth in (node.depth, None):
            inference = Inference(rule[0], rule[1], rule[2], depth)
            errors = run_tree(self.nodes, activations, len(rows), inference, parent.index).probs
            errors[np.arange(len(rows)), np.searchsorted(node.classes, labels[rows])] -= 1
            risks.append(np.square(errors).sum(axis=1))
        shares = weights[rows] / weights[rows].sum()
        alone, together = node.held_out_risks = float(risks[0] @ shares), float(risks[1] @ shares)
        error = np.linalg.norm(shares * (risks[0] - risks[1] - (alone - together)))
        _log.info("%s: held-out risk %.4f, and %.4f with children", node.name, alone, together)
        return float(alone - together - error)

    def _choose_decay(self, classes: np.ndarray, kept: np.ndarray, held: np.ndarray) -> Layers:
        """Trains one root per candidate, and gives the one with the least held-out log-loss.

        No fixed value serves: clean tables want a hundredth of the decay that noisy ones need.
        """
        features, labels, weights, _ = self.examples
        labels = np.searchsorted(classes, labels)
        start = (self._initial_layers(classes, self.rng), kept, labels[kept], weights[kept])
        candidates = [self.regularisation._replace(weight_decay=_TRIAL_SHARE * x) for x in _DECAYS]
        jobs = [Job(*start, how, np.random.default_rng(self.seed)) for how in candidates]
        trained = self.fitter.train(jobs, self._optimization(len(labels), _TRIAL_SHARE))
        log_probs = (network.outputs([layers], features, [held])[0] for layers in trained)
        best = np.argmax([x[np.arange(len(held)), labels[held]] @ weights[held] for x in log_probs])
        self.regularisation = self.regularisation._replace(weight_decay=_DECAYS[best])
        return trained[best]

    def _optimization(self, rows: float, share: float) -> Optimization:
        """For nodes with about this many examples."""
        given = self.parameters
        steps = given["steps"] or round(_STEPS_PER_ROOT_OF_ROWS * rows**0.5)
        widest = max(given["hidden_layer_sizes"], default=128)
        rate = given["learning_rate"] or 0.01 * (128 / widest) ** 0.5
        return Optimization(int(np.ceil(share * steps)), given["batch_size"], rate)

    def _initial_layers(self, classes: np.ndarray, rng: np.random.Generator) -> Layers:
        hidden = self.parameters["hidden_layer_sizes"]
        return network.initial_layers([self.examples.features.shape[1], *hidden, len(classes)], rng)

    def _enlist(
        self, name: str, above: _Trainee | None, classes: np.ndarray, rows: np.ndarray
    ) -> _Trainee:
        parent, depth = (above.index, above.node.depth + 1) if above else (None, 0)
        node = Node(name, parent, depth, classes, np.zeros(0))
        node.clusters, _ = no_split(node)
        index = append_node(self.nodes, node)
        rng = np.random.default_rng([self.seed, index + 1])
        job = self._job(node, above, rows, self._initial_layers(classes, rng), rng)
        gas = self.splitter.gas(node)
        job.watch = gas.feed if gas else None
        self.trainees.append(_Trainee(index, node, job, gas))
        return self.trainees[-1]

    def _job(
        self, node: Node, above: _Trainee | None, rows: np.ndarray, layers: Layers, rng: Any
    ) -> Job:
        """The root's on `rows`, and a child's on those of its parent. It sets the node's priors."""
        _, labels, weights, _ = self.examples
        focus = np.ones(1)
        if above is not None:
            mine = np.isin(labels[above.job.rows], node.classes)
            rows = above.job.rows[mine]
            focus = 1 + self.parameters["mistake_focus"] * (1 - above.true_activations[mine])
        own = np.searchsorted(node.classes, labels[rows])
        node.priors = np.bincount(own, weights[rows]) / weights[rows].sum()
        return Job(layers, rows, own, weights[rows] * focus, self.regularisation, rng)

    def _split(self, trainee: _Trainee) -> list[_Trainee]:
        node, children = trainee.node, []
        node.clusters, names = self.splitter.split(node, trainee.confusion)
        for name, members in zip(names, node.clusters.T, strict=True):
            needs_node = members.sum() > 1
            node.children.append(len(self.nodes) if needs_node else None)
            if needs_node:
                children.append(
                    self._enlist(name, trainee, node.classes[members], trainee.job.rows)
                )
        return children

    def _train(self, level: Sequence[_Trainee], share: float = 1.0) -> None:
        rows = sum(len(trainee.job.rows) for trainee in level) / len(level)
        optimization, depth = self._optimization(rows, share), level[0].node.depth
        for extra in range(1 + self.parameters["extra_rounds"]):
            _log.info(
                "Depth %d: training %d node(s) for %d steps", depth, len(level), optimization.steps
            )
            # A node that goes again fits too little, not too much.
            decay = share * self.regularisation.weight_decay / 2**extra
            for trainee in level:
                trainee.job.regularisation = self.regularisation._replace(weight_decay=decay)
            trained = self.fitter.train([trainee.job for trainee in level], optimization)
            for trainee, layers in zip(level, trained, strict=True):
                self._take(trainee, layers)
            if not (level := [trainee for trainee in level if not trainee.node.is_weak]):
                return

    def _take(self, trainee: _Trainee, layers: Layers) -> None:
        """Notes a round's result, and measures all that weakness and clusters need."""
        node, job = trainee.node, trainee.job
        job.layers = node.layers = layers
        node.rounds += 1
        trainee.confusion, trainee.true_activations = measure(
            node, self.examples, job.rows, trainee.gas
        )
        if not np.isfinite(trainee.confusion.joint).all():
            raise InputError(f"Training diverged in node {node.name!r}. Lower learning_rate.")
        node.own_activations = trainee.confusion.joint.diagonal() / node.priors
