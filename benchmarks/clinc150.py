"""`HierarchicalClassifier` on TF-IDF, beside a tuned logistic regression and HiClass.

    python -m benchmarks.clinc150 PATH [--ngrams 2]

It needs `pip install hiclass`. PATH holds domains.json of github.com/clinc/oos-eval (Larson et al.,
2019), and the in-scope rows of its data_full.json as train.csv, val.csv and test.csv, with the
columns text and intent. C is chosen on val.csv, and HiClass's regressions take the same. Ours is at
its defaults and goes first, so its time includes compiling and its own search.
"""

import argparse
import time
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

import hierjax as hj
from benchmarks.harness import describe_machine
from hierjax.estimators import HierarchicalClassifier
from hierjax.io.tabular.grid import Grid

STRENGTHS = (3, 10, 30, 100)


def main() -> None:
    import hiclass

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("--ngrams", type=int, default=1, help="the longest run of words")
    parser.add_argument("--C", type=float, help="in place of the search")
    args = parser.parse_args()
    print(describe_machine())
    hierarchy = hj.load_hierarchy(args.path / "domains.json", classes="sorted")
    tfidf, X, y = TfidfVectorizer(ngram_range=(1, args.ngrams), sublinear_tf=True), {}, {}
    for split in ("train", "val", "test"):
        table = Grid.open(args.path / f"{split}.csv").table(0)
        encode = tfidf.fit_transform if split == "train" else tfidf.transform
        X[split], y[split] = encode(table.column(0)), np.array(table.column(1))
    ids = {split: np.searchsorted(hierarchy.classes, labels) for split, labels in y.items()}
    domains = np.array([hierarchy.names[hierarchy.parents(k)[0]] for k in ids["train"]])

    def report(name: str, model: Any, labels: np.ndarray) -> None:
        start = time.perf_counter()
        model.fit(X["train"], labels)
        fitted = time.perf_counter()
        predicted = model.predict(X["test"]).reshape(len(y["test"]), -1)[:, -1]
        seconds = f"{fitted - start:.1f} | {time.perf_counter() - fitted:.3f}"
        distance = hierarchy.distance(np.searchsorted(hierarchy.classes, predicted), ids["test"])
        accuracy = 100 * np.mean(predicted == y["test"])
        print(f"| {name} | {accuracy:.1f} | {distance.mean():.3f} | {seconds} |", flush=True)

    def regression(strength: float) -> LogisticRegression:
        return LogisticRegression(C=strength, max_iter=1000)

    def validated(strength: float) -> float:
        return regression(strength).fit(X["train"], y["train"]).score(X["val"], y["val"])

    print("\n| Model | Accuracy % | Distance@1 | Fit, s | Predict, s |\n|---|---|---|---|---|")
    for name in ("HierarchicalClassifier", "The same again, already compiled"):
        report(name, HierarchicalClassifier(hierarchy, random_state=0), y["train"])
    best = args.C or max(STRENGTHS, key=validated)
    report(f"LogisticRegression, C = {best:g}", regression(best), y["train"])
    for kind in ("ParentNode", "Level", "Node"):
        local = getattr(hiclass, f"LocalClassifierPer{kind}")(regression(best))
        report(f"HiClass, per {kind}", local, np.stack([domains, y["train"]], axis=1))


if __name__ == "__main__":
    main()
