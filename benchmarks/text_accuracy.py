"""Accuracy on CLINC150 with MiniLM and the defaults, from all labels down to none.

    python -m benchmarks.text_accuracy PATH [--split val]

PATH is as for benchmarks/clinc150.py. Each case is fitted as `HierarchicalClassifier`, trained as
the `text` config, and given to a balanced logistic regression on the same embeddings, whose C is
chosen on val.csv. Where texts are drawn, the figures are means over the draws.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression

from hierjax.data.text_features import shared_text_extractor
from hierjax.estimators import HierarchicalClassifier
from hierjax.io.tabular.grid import Grid
from hierjax.io.tabular.rows import write_csv
from hierjax.training import load_config, train

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
STRENGTHS = (1, 10, 100, 1000)
# The labelled texts of each class, the classes being shuffled, and whether the rest is given too.
CASES = {
    "All labels": (np.full(150, 100), False),
    "Long tail, from 100 a class to 1": (np.geomspace(100, 1, 150).round(), False),
    "One a class": (np.ones(150), False),
    "One a class, and unlabelled texts": (np.ones(150), True),
    "Names and unlabelled texts": (np.zeros(150), True),
    "Names alone": (np.zeros(150), False),
    "50 a class, but none for 30 classes": (np.repeat([0, 50], [30, 120]), False),
}


def read(path: Path) -> tuple[np.ndarray, np.ndarray]:
    table = Grid.open(path).table(0)
    return np.array(table.column(0), object), np.array(table.column(1), object)


def drawn(labels: np.ndarray, counts: np.ndarray, seed: int) -> np.ndarray:
    """Whether each text keeps its label."""
    rng, is_kept = np.random.default_rng(seed), np.zeros(len(labels), bool)
    for name, count in zip(np.unique(labels), rng.permutation(counts).astype(int), strict=True):
        is_kept[rng.permutation(np.flatnonzero(labels == name))[:count]] = True
    return is_kept


def of_config(texts: np.ndarray, labels: np.ndarray, path: Path, split: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        config = load_config("text")
        config.hierarchy.source = str(path / "domains.json")
        config.data.eval_split, config.data.keep_copies = str(path / f"{split}.csv"), True
        if len(texts):
            config.data.path = f"{folder}/texts.csv"
            with open(config.data.path, "w", newline="", encoding="utf-8") as file:
                write_csv(file, ["text", "intent"], zip(texts, labels, strict=True))
        return train(config, f"{folder}/run", report=False).metrics["level0/accuracy"]


def main(path: Path, split: str, draws: int) -> None:
    data = {name: read(path / f"{name}.csv") for name in ("train", "val", split)}
    extractor = shared_text_extractor(ENCODER)
    X = {name: extractor.cached(texts.tolist())[:] for name, (texts, _) in data.items()}
    (texts, labels), truth = data["train"], data[split][1]

    def of_estimator(texts: np.ndarray, labels: np.ndarray) -> float:
        model = HierarchicalClassifier(path / "domains.json", encoder=ENCODER, random_state=0)
        model.fit(texts.tolist(), labels.tolist())
        probs = model._probabilities(model._encoding.scaled(X[split]))  # Encoded only once.
        return np.mean(model.classes_[probs.argmax(axis=1)] == truth)

    def of_regression(rows: np.ndarray) -> float:
        if not rows.any():
            return np.nan
        models = [LogisticRegression(C=x, class_weight="balanced", max_iter=500) for x in STRENGTHS]
        fitted = (model.fit(X["train"][rows], labels[rows]) for model in models)
        return max(fitted, key=lambda x: x.score(X["val"], data["val"][1])).score(X[split], truth)

    print("| Training data | Estimator | `text` config | Logistic regression |\n|---|--:|--:|--:|")
    for name, (counts, has_rest) in CASES.items():
        found = []
        for seed in range(draws if 0 < counts.sum() < len(labels) else 1):
            is_kept = drawn(labels, counts, seed)
            given = texts[is_kept | has_rest], np.where(is_kept, labels, None)[is_kept | has_rest]
            ours = of_estimator(*given), of_config(*given, path, split)
            found.append([*ours, of_regression(is_kept)])
        cells = " | ".join(f"{100 * x:.1f}".replace("nan", "") for x in np.mean(found, axis=0))
        print(f"| {name} | {cells} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("--split", default="test")
    parser.add_argument("--draws", type=int, default=1)
    main(**vars(parser.parse_args()))
