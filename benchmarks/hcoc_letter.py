"""HCOC on UCI Letter Recognition: beside its peers, with narrow nodes, and with rare classes.

    python -m benchmarks.hcoc_letter [PATH] [--parts auto peers narrow rare]

The data are Frey and Slate's (1991). PATH holds train.csv, with the first 16,000 rows, and
test.csv, with the last 4,000 and the letter last. Without it, scikit-learn fetches them.
"""

import argparse
import time
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import fetch_openml
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.metrics import balanced_accuracy_score, log_loss
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.harness import describe_machine
from hierjax.hcoc import HCOCClassifier
from hierjax.io.data_tables.labelled_rows import LabelledRows
from hierjax.io.data_tables.training_table import read_labelled
from hierjax.settings.estimators import HCOC_RULES


def auto(train: LabelledRows, test: LabelledRows) -> None:
    """It runs first, so that its time includes every compile."""
    start = time.perf_counter()
    model = HCOCClassifier(max_depth="auto", random_state=0).fit(train.features, train.labels)
    seconds = time.perf_counter() - start
    loss = log_loss(test.labels, model.predict_proba(test.features))
    print(
        f'\nmax_depth="auto": {model.score(test.features, test.labels):.1%} and a log-loss of '
        f"{loss:.3f}, with {len(model.nodes_)} node(s), in {seconds:.1f} s."
    )


def peers(train: LabelledRows, test: LabelledRows) -> None:
    hcoc = HCOCClassifier(max_depth=3, random_state=0)
    models: dict[str, Any] = {
        "HCOC": hcoc,
        "HCOC's root alone (max_depth=1)": HCOCClassifier(max_depth=1, random_state=0),
        "Random forest": RandomForestClassifier(n_jobs=-1, random_state=0),
        "Gradient boosting": HistGradientBoostingClassifier(random_state=0),
        "Flat MLP, 2 x 128": make_pipeline(
            StandardScaler(), MLPClassifier((128, 128), random_state=0)
        ),
    }
    print("\n| Model | Accuracy % | Log-loss | Fit, s |\n|---|---|---|---|")
    for name, model in models.items():
        start = time.perf_counter()
        model.fit(train.features, train.labels)
        seconds = time.perf_counter() - start
        loss = log_loss(test.labels, model.predict_proba(test.features))
        accuracy = 100 * model.score(test.features, test.labels)
        print(f"| {name} | {accuracy:.1f} | {loss:.3f} | {seconds:.0f} |", flush=True)

    print(
        f"\n| Rule | Accuracy % | Log-loss | Nodes run, of {len(hcoc.nodes_)} |\n|---|---|---|---|"
    )
    for rule in HCOC_RULES:
        probs, nodes_run = hcoc.set_params(evaluation=rule).run(test.features)
        accuracy, loss = percent_right(hcoc, probs, test), log_loss(test.labels, probs)
        print(f"| {rule} | {accuracy:.1f} | {loss:.3f} | {nodes_run.mean():.1f} |")


def narrow(train: LabelledRows, test: LabelledRows) -> None:
    depths = range(6)
    print("\n| Nodes 8 wide | Root | " + " | ".join(f"{d + 1} levels" for d in depths[1:]) + " |")
    print("|---" * (len(depths) + 1) + "|")
    for overlap, focus in [(2.0, 10.0), (1.0, 10.0), (2.0, 0.0), (1.0, 0.0)]:
        model = HCOCClassifier(
            hidden_layer_sizes=(8,),
            max_depth=len(depths),
            overlap=overlap,
            mistake_focus=focus,
            random_state=0,
        ).fit(train.features, train.labels)
        scores = [percent_right(model, model.run(test.features, depth=d)[0], test) for d in depths]
        cells = " | ".join(f"{score:.1f}" for score in scores)
        print(f"| overlap={overlap:g}, mistake_focus={focus:g} | {cells} |", flush=True)


def rare(train: LabelledRows, test: LabelledRows) -> None:
    """Every second letter keeps only its first 20 training rows."""
    letters = np.unique(train.labels)
    surplus = [np.flatnonzero(train.labels == letter)[20:] for letter in letters[1::2]]
    train = train.take(np.setdiff1d(np.arange(len(train.labels)), np.concatenate(surplus)))
    print("\n| class_weight | Balanced accuracy % |\n|---|---|")
    for class_weight in (None, "balanced"):
        model = HCOCClassifier(max_depth=3, class_weight=class_weight, random_state=0)
        predicted = model.fit(train.features, train.labels).predict(test.features)
        print(f"| {class_weight} | {100 * balanced_accuracy_score(test.labels, predicted):.1f} |")


def percent_right(model: HCOCClassifier, probs: np.ndarray, test: LabelledRows) -> float:
    return 100 * float(np.mean(model.classes_[probs.argmax(axis=1)] == test.labels))


def letters(path: Path | None) -> list[LabelledRows]:
    if path is not None:
        return [read_labelled(path / f"{split}.csv") for split in ("train", "test")]
    data = fetch_openml("letter", version=1, as_frame=False)
    rows = LabelledRows.of(data.data.astype(float), data.feature_names, data.target.astype(str))
    return [rows.take(part) for part in np.split(np.arange(len(rows.labels)), [16_000])]


if __name__ == "__main__":
    parts = {"auto": auto, "peers": peers, "narrow": narrow, "rare": rare}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    args = parser.parse_args()
    print(describe_machine())
    tables = letters(args.path)
    for part in args.parts:
        parts[part](*tables)
