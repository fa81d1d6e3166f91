"""Answers for classes that training never saw, beside three baselines.

    python -m benchmarks.open_world DATA [--parts birds clinc150 16s] [--draws 5]

DATA holds birds/ as in `benchmarks.birds`, clinc150/ as in `benchmarks.clinc150` with its
out_of_scope.csv, and 16s/sequences.csv.gz: ten_16s.100.fa.gz of DADA2 as a sequence and six ranks.
--foreign names a folder of photos without birds. Embeddings are kept in --features.

Each draw withholds a fifth of the classes and trains a logistic regression. The method
was developed on other draws and other examples: the birds' training photos, CLINC150's training and
validation queries with its first 200 out of scope, and the 16S rows that are not scored here.
"""

import argparse
import functools
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from sklearn.decomposition import TruncatedSVD
from sklearn.linear_model import LogisticRegression

import hierjax as hj
from configs.baselines import prohoc
from hierjax.answering import AnswerOptions, AnswerRule, HeldOut
from hierjax.evaluation.open_world import detection_metrics, outcomes
from hierjax.io.tabular.grid import Grid
from hierjax.io.taxonomies.loading import TaxonomySource
from hierjax.io.taxonomies.unseen import FOREIGN, place_labels, withheld_labels
from hierjax.unknown import GivenUnknown, fit_unknown

ACCURACY, UNSEEN = 0.95, 0.2
COLUMNS = ("known/exact", "unseen/placed", "unseen/wrong", "mixture", "foreign/wrong")
COLUMNS += ("known/distance", "unseen/distance", "auroc", "fpr95")


class Split(NamedTuple):
    features: np.ndarray
    labels: np.ndarray

    def take(self, rows: np.ndarray) -> "Split":
        return Split(self.features[rows], self.labels[rows])


class Data(NamedTuple):
    taxonomy: hj.Hierarchy
    train: Split
    calibration: Split
    test: Split
    foreign: np.ndarray


def kept(path: Path, compute: Callable[[], np.ndarray]) -> np.ndarray:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, compute())
    return np.load(path)


def birds(args: argparse.Namespace) -> Data:
    """Test photos that copy a training photo are left out."""
    folder = args.data / "birds"
    settings = {"data.path": folder, "hierarchy.source": folder / "taxonomy.csv"}

    @functools.cache
    def task() -> Any:
        from hierjax.training import load_config
        from hierjax.training.tasks.classification import ClassificationTask

        flags = [f"--config.{name}={value}" for name, value in settings.items()]
        config = load_config("image_folder:dinov2", [*flags, "--config.data.eval_split=test"])
        return ClassificationTask(config)

    def split(name: str) -> Split:
        def examples() -> Any:
            return getattr(task().data, name)

        def labels() -> np.ndarray:
            return np.array(task().hierarchy.names)[examples().labels]

        features = kept(args.features / f"birds_{name}.npy", lambda: examples().features)
        return Split(features, kept(args.features / f"birds_{name}_labels.npy", labels))

    def embed_foreign() -> np.ndarray:
        from hierjax.data.new_inputs import NewInputs, in_batches

        batches = in_batches(NewInputs(str(args.foreign)).crops(task().crops))
        return np.concatenate([task().extractor(images)[: len(names)] for names, images in batches])

    taxonomy = hj.load_hierarchy(settings["hierarchy.source"], classes="sorted")
    train, rest = split("train"), split("evaluation")
    foreign = train.features[:0]
    if args.foreign:
        foreign = kept(args.features / "birds_foreign.npy", embed_foreign)
    return Data(taxonomy, train, rest.take(np.s_[::2]), rest.take(np.s_[1::2]), foreign)


def clinc150(args: argparse.Namespace) -> Data:
    def embed(texts: Any) -> np.ndarray:
        from hierjax.data.text_features import shared_text_extractor

        return shared_text_extractor("sentence-transformers/all-MiniLM-L6-v2")(list(texts))

    def split(name: str) -> Split:
        table = Grid.open(args.data / f"clinc150/{name}.csv").table(0)
        features = kept(args.features / f"clinc150_{name}.npy", lambda: embed(table.column(0)))
        return Split(features, np.array(table.column(int(name != "out_of_scope"))))

    taxonomy = hj.load_hierarchy(args.data / "clinc150/domains.json", classes="sorted")
    return Data(taxonomy, *map(split, ("train", "val", "test")), split("out_of_scope")[0])


def sequences(args: argparse.Namespace) -> Data:
    """200 SVD components of which 6-mers occur. The foreign inputs are shuffled sequences."""

    def six_mers(bases: np.ndarray) -> np.ndarray:
        windows = np.lib.stride_tricks.sliding_window_view(bases, 6)
        codes = windows[(windows >= 0).all(1)] @ 4 ** np.arange(6)
        return (np.bincount(codes, minlength=4096) > 0).astype(np.float32)

    table, random = Grid.open(args.data / "16s/sequences.csv.gz").table(0), np.random.default_rng(0)
    paths = list(zip(*map(table.column, range(1, 7)), strict=True))
    taxonomy = hj.Hierarchy.from_paths(distinct := sorted(set(paths)), classes="file")
    name_of = dict(zip(distinct, taxonomy.classes, strict=True))
    bases = [np.array([*map("ACGT".find, text)]) for text in table.column(0)]
    draw = random.random(len(bases))
    counts = np.stack([*map(six_mers, bases), *(six_mers(random.permuted(x)) for x in bases[:300])])
    svd = TruncatedSVD(200, n_iter=2, random_state=0).fit(counts[: len(bases)][draw >= 0.45])
    features, foreign = np.split(svd.transform(counts), [len(bases)])
    rows = Split(features, np.array([name_of[path] for path in paths]))
    parts = draw >= 0.45, (draw >= 0.25) & (draw < 0.45), draw < 0.25
    return Data(taxonomy, *map(rows.take, parts), foreign)


def one_draw(data: Data, seed: int) -> dict[str, dict[str, float]]:
    source, names = TaxonomySource(data.taxonomy), np.unique(data.train.labels)
    names = names[~withheld_labels(UNSEEN, names.tolist(), source, seed)]
    train, calibration = (x.take(np.isin(x.labels, names)) for x in (data.train, data.calibration))
    hierarchy, ids = source.load(names.tolist()), np.searchsorted(names, train.labels)
    mean, scale = train.features.mean(0), train.features.std(0) + 1e-3 * train.features.std()
    X = np.concatenate([data.test.features, data.foreign])
    known, held, X = ((x - mean) / scale for x in (train.features, calibration.features, X))
    given = [*data.test.labels.tolist(), *[FOREIGN] * len(data.foreign)]
    labels, is_new = place_labels(given, hierarchy, lambda: source)
    is_foreign = np.arange(len(X)) >= len(data.test.labels)

    def scored(rule: AnswerRule, *inputs: Any) -> dict[str, float]:
        """A withheld class with no known ancestor counts as unseen, and as not placed."""
        answers, root = rule(*inputs), hierarchy.root
        nodes, is_unseen = np.asarray(answers.nodes)[:, 0], is_new & ~is_foreign
        novelty = -inputs[0].max(1) if answers.novelty is None else np.asarray(answers.novelty)
        found = outcomes(nodes, labels, is_new, hierarchy)
        wrong = outcomes(nodes[is_unseen], labels[is_unseen], is_new[is_unseen], hierarchy)["wrong"]
        return found | {
            "unseen/placed": np.mean(((nodes == labels) & (nodes != root))[is_unseen]),
            "unseen/wrong": wrong,
            "mixture": (1 - UNSEEN) * found["known/wrong"] + UNSEEN * wrong,
            "foreign/wrong": np.mean(nodes[is_foreign] != root) if is_foreign.any() else np.nan,
            **detection_metrics(novelty[~is_new], novelty[is_unseen]),
        }

    def regression(targets: np.ndarray) -> LogisticRegression:
        with warnings.catch_warnings(action="ignore"):  # More iterations change next to nothing.
            return LogisticRegression(C=0.1, max_iter=30).fit(known, targets)

    head = regression(ids)
    probs, held_probs = (head.predict_proba(x).astype(np.float32) for x in (X, held))
    held_out = HeldOut(held_probs, np.searchsorted(names, calibration.labels), None, held)

    def calibrated(tree: hj.Hierarchy, unknown: Any) -> dict[str, float]:
        options = AnswerOptions(accuracy=ACCURACY)
        return scored(AnswerRule.calibrated(tree, options, held_out, unknown=unknown), probs, X)

    flat = hj.Hierarchy.flat(range(len(names)))  # Its classes and its root have the same ids.
    model, flat_model = (fit_unknown(known, ids, tree) for tree in (hierarchy, flat))
    assert model is not None
    assert flat_model is not None
    by_depth = [regression(x[ids]).predict_proba(X) for x in prohoc.nodes_by_depth(hierarchy)[:-1]]
    logits = [np.log(x + 1e-30) for x in (*by_depth, probs)]
    its_own, share = jax.jit(prohoc.with_unknown)(logits, hierarchy), np.float32(UNSEEN)
    return {
        "Without unknown classes": calibrated(hierarchy, None),
        "One flat unknown class": calibrated(flat, flat_model._replace(unseen=share)),
        "ProHOC": scored(AnswerRule(hierarchy, unknown=GivenUnknown()), probs, its_own),
        "`unseen=0.2`": calibrated(hierarchy, model._replace(unseen=share)),
        "The default `unseen`": calibrated(hierarchy, model),
    }


PARTS = {"birds": birds, "clinc150": clinc150, "16s": sequences}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--foreign", type=Path)
    parser.add_argument("--features", type=Path, default=Path("runs/open_world"))
    args = parser.parse_args()
    jax.config.update("jax_disable_most_optimizations", True)  # Most of the time is compiling.
    print("| Data | Answers |", " | ".join(COLUMNS), "|\n" + "|---" * (2 + len(COLUMNS)) + "|")
    for part in args.parts:
        data = PARTS[part](args)
        draws = [one_draw(data, seed) for seed in range(args.draws)]
        for way in draws[0]:
            cells = []
            for column in COLUMNS:
                values = np.array([draw[way][column] for draw in draws])
                cell = (
                    f"{values.mean():.2f}" if "distance" in column else f"{100 * values.mean():.1f}"
                )
                error = 100 * values.std(ddof=args.draws > 1) / np.sqrt(args.draws)
                cells.append(f"{cell} ± {error:.1f}" if column == "mixture" else cell)
            print(f"| {part} | {way} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
