"""What a hierarchy gains in the loss, in ranking, with coarse labels and by climbing.

    python -m benchmarks.where_it_pays DATA [SET ...]

DATA holds a folder for each set:

  cifar100/    Krizhevsky (2009): train/ and test/, as configs/cifar100.py reads them.
  birds/       100 species of CUB-200-2011 (Wah et al., 2011): train/ and test/ with a folder per
               species, and taxonomy.csv from github.com/PRIS-CV/Fine-Grained-or-Not.
  clinc150/    github.com/clinc/oos-eval: train.csv and test.csv with the columns text and intent,
               and domains.json.
  multilabel/  github.com/EGiunchiglia/C-HMCNN: Enron_corr_trainvalid.arff, Enron_corr_test.arff.

Every model is a linear `HierarchicalClassifier`, which chooses its settings on a part of its
training rows. An interval comes from resampling both the seeds and the test examples.
"""

import argparse
import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import average_precision_score

import hierjax as hj
from hierjax import label_sets
from hierjax.calibration import conformal_quantile
from hierjax.estimators import HierarchicalClassifier
from hierjax.evaluation.guarantee import Steps
from hierjax.io.data_tables.labelled_rows import read_like
from hierjax.io.data_tables.training_table import read_labelled
from hierjax.outcomes import possible_answers
from hierjax.training import load_config
from hierjax.training.tasks.classification import ClassificationTask

SEEDS, RESAMPLES = 3, 500
ACCURACY, FINE_SHARE = 0.95, 0.1
COLUMNS = ("Loss", "Expected distance", "Coarse labels", "Climbing")

Figure = Callable[[np.ndarray], float]  # Of one model, on these rows of the test set.


@dataclasses.dataclass
class Data:
    taxonomy: Any
    train: tuple[Any, Any]
    test: tuple[Any, Any]


def image_features(name: str, folder: Path, taxonomy: str) -> Data:
    config: Any = load_config(name)
    config.data.path, config.data.eval_split = str(folder), "test"
    config.hierarchy.source, config.data.keep_copies = taxonomy, True
    task = ClassificationTask(config)
    names, splits = np.array(task.hierarchy.classes), (task.data.train, task.data.evaluation)
    return Data(task.hierarchy, *((x.features, names[x.labels]) for x in splits))


def tables(train_file: Path, test_file: Path, taxonomy: Path) -> Data:
    train = read_labelled(train_file)
    splits = train, read_like(test_file, train.layout)
    return Data(str(taxonomy), *((x.features, x.labels) for x in splits))


SETS: dict[str, Callable[[Path], Data]] = {
    "cifar100": lambda top: image_features("cifar100", top, "cifar100"),
    "birds": lambda top: image_features("image_folder:dinov2", top, str(top / "taxonomy.csv")),
    "clinc150": lambda top: tables(top / "train.csv", top / "test.csv", top / "domains.json"),
    "multilabel": lambda top: tables(
        *(top / f"Enron_corr_{split}.arff" for split in ("trainvalid", "test", "trainvalid"))
    ),
}


class Fitter:
    """Fits one model for each seed. On numbers, the first chooses the settings for all."""

    def __init__(self, taxonomy: Any, **options: Any) -> None:
        self._taxonomy, self._options = taxonomy, {"hidden_layer_sizes": (), **options}

    def __call__(self, seed: int, features: Any, labels: Any) -> HierarchicalClassifier:
        model = HierarchicalClassifier(self._taxonomy, random_state=seed, **self._options)
        (settings,) = model.fit(features, labels).settings_
        if features.dtype != object:  # On text, the search also scales the logits.
            self._options |= settings
        return model


def mean_distance(model: HierarchicalClassifier, data: Data, rank_by: str = "score") -> Figure:
    answers, hierarchy = model.set_params(rank_by=rank_by).predict(data.test[0]), model.hierarchy_
    distances = hierarchy.distance(
        *(list(map(hierarchy.index, x)) for x in (answers, data.test[1]))
    )
    return lambda rows: distances[rows].mean()


def unanswered(nodes: Any, probs: Any, truth: np.ndarray, root: int) -> Figure:
    """From candidates [n, m], the most specific first. Each half calibrates for the other."""
    steps = Steps.through(np.asarray(nodes), np.asarray(probs), root)
    is_right = truth[steps.rows, steps.nodes] | (steps.nodes == root)
    safe = np.maximum.reduceat(np.where(is_right, 0, steps.limits), steps.starts)
    last = np.maximum.reduceat(np.where(steps.nodes == root, 0, steps.limits), steps.starts)
    half = np.random.default_rng(0).permutation(len(safe)) % 2

    def share(rows: np.ndarray) -> float:
        others = [conformal_quantile(safe[rows[half[rows] != own]], ACCURACY) for own in (0, 1)]
        return np.mean(last[rows] <= np.array(others)[half[rows]])

    return share


def climbing(model: HierarchicalClassifier, data: Data) -> tuple[Figure, Figure]:
    """The share without an answer, for the best class or nothing and for the confident node."""
    hierarchy, probs = model.hierarchy_, model.predict_proba(data.test[0])
    labels = data.test[1] if model.multilabel_ else data.test[1][:, None]
    truth, scores = label_sets.true_nodes(labels, hierarchy), ("softmax", "sigmoid")
    truth = truth[:, label_sets.meant_nodes(hierarchy)]
    node_probs = hj.node_probabilities(probs, hierarchy, scores=scores[model.multilabel_])
    best = probs.argmax(axis=1, keepdims=True), probs.max(axis=1, keepdims=True)
    flat, upward = (
        unanswered(*candidates, truth, hierarchy.root)
        for candidates in (best, possible_answers(node_probs, hierarchy))
    )
    return flat, upward


def one_label(data: Data) -> list[dict[str, tuple[Figure, Figure]]]:
    """For each seed and column, the figure without the hierarchy and with it."""
    (features, labels), runs = data.train, []
    flat, few = (Fitter(data.taxonomy, level_weights="flat") for _ in range(2))
    focused, mixed = Fitter(data.taxonomy), Fitter(data.taxonomy)
    for seed in range(SEEDS):
        model, random = flat(seed, features, labels), np.random.default_rng(seed)
        hierarchy, is_fine = model.hierarchy_, np.zeros(len(labels), bool)
        for name in hierarchy.classes:
            rows = np.flatnonzero(labels == name)
            is_fine[random.choice(rows, round(FINE_SHARE * len(rows)), replace=False)] = True
        parent = {
            x: hierarchy.names[hierarchy.parents(k)[0]] for k, x in enumerate(hierarchy.classes)
        }
        coarse = np.where(is_fine, labels, [parent[name] for name in labels])
        baseline = mean_distance(model, data)
        pairs = [
            (baseline, mean_distance(focused(seed, features, labels), data)),
            (baseline, mean_distance(model, data, "expected_distance")),
            (
                mean_distance(few(seed, features[is_fine], labels[is_fine]), data),
                mean_distance(mixed(seed, features, coarse), data),
            ),
            climbing(model, data),
        ]
        runs.append(dict(zip(COLUMNS, pairs, strict=True)))
    return runs


def several_labels(data: Data) -> list[dict[str, tuple[Figure, Figure]]]:
    """The flat model has an independent sigmoid for every node."""
    nested, flat, runs = Fitter(data.taxonomy, y_format="lists"), Fitter(None, y_format="lists"), []
    for seed in range(SEEDS):
        model = nested(seed, *data.train)
        hierarchy, names = model.hierarchy_, model.nodes_
        nodes = label_sets.named_nodes(hierarchy)[1]
        train, test = (
            label_sets.true_nodes(labels, hierarchy)[:, nodes] & (nodes != hierarchy.root)
            for _, labels in (data.train, data.test)
        )
        rival = flat(seed, data.train[0], [names[row].tolist() for row in train])
        columns = [names.tolist().index(name) for name in rival.classes_]
        both = rival.predict_proba(data.test[0]), model.predict_node_proba(data.test[0])[:, columns]
        areas = (missing_area(test[:, columns], scores) for scores in both)
        runs.append({"Loss": tuple(areas), "Climbing": climbing(model, data)})
    return runs


def missing_area(truth: np.ndarray, scores: np.ndarray) -> Figure:
    return lambda rows: 1 - average_precision_score(truth[rows].ravel(), scores[rows].ravel())


def cell(pairs: list[tuple[Figure, Figure]], count: int) -> str:
    """How many percent lower the second figure is than the first."""

    def means(seeds: Any, rows: np.ndarray) -> np.ndarray:
        return np.mean([[figure(rows) for figure in pairs[seed]] for seed in seeds], axis=0)

    random = np.random.default_rng(0)
    draws = [
        means(random.integers(SEEDS, size=SEEDS), random.integers(count, size=count))
        for _ in range(RESAMPLES)
    ]
    before, after = np.transpose([means(range(SEEDS), np.arange(count)), *draws])
    if not before[0]:
        return "none: 0 without the hierarchy too"
    gains = 100 * (1 - after / before)
    low, high = np.nanpercentile(gains[1:], [2.5, 97.5])
    return f"{gains[0]:.1f} ({low:.1f} to {high:.1f}): {before[0]:.3f} → {after[0]:.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("sets", nargs="*", metavar="SET", help=f"of {', '.join(SETS)}")
    args = parser.parse_args()
    print("| Gain, % |", " | ".join(COLUMNS), "|\n" + "|---" * (1 + len(COLUMNS)) + "|")
    for name in args.sets or SETS:
        data = SETS[name](args.data / name)
        runs = several_labels(data) if name == "multilabel" else one_label(data)
        cells = (
            cell([run[key] for run in runs], len(data.test[1])) if key in runs[0] else "-"
            for key in COLUMNS
        )
        print(f"| {name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
