"""The estimator and `hierjax predict` on large, made-up tables, each in a fresh process.

python -m benchmarks.large_tables [fit] [predict] [categories] [sparse] [--embeddings FILE.npz]

FILE.npz has the arrays `train`, `train_labels`, `val` and `val_labels`, such as CLINC150's MiniLM
embeddings. Times of `fit` include compiling, and those of `predict` are of the whole process.
"""

import argparse
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

HIERJAX = "import sys; from hierjax.cli import main; sys.exit(main())"
# It writes the columns that `predict` writes, without a model.
PANDAS = """import sys, pandas as pd
table = pd.read_csv(sys.argv[1])
names, numbers = "class " + (table.index % 20).astype(str), table.iloc[:, :3].abs()
answers = {"input": sys.argv[1] + ":" + table.index.astype(str), "label": names, "node": names}
numbers.assign(**answers, unknown=False).to_csv(sys.argv[2], index=False)"""
GIGABYTES = 1e-9 if sys.platform == "darwin" else 1024e-9  # Of `ru_maxrss`.

Data = tuple[Any, np.ndarray]


def gaussians(rows: int, columns: int, classes: int, spread: float, seed: int = 1) -> Data:
    centres = np.random.default_rng(0).normal(0, spread, (classes, columns))
    labels = np.arange(rows) % classes
    noise = np.random.default_rng(seed).normal(size=(rows, columns))
    return (centres[labels] + noise).astype(np.float32), labels


def embeddings(path: str | None) -> tuple[Data, Data]:
    if path is None:
        return gaussians(15_000, 384, 150, 0.2), gaussians(3000, 384, 150, 0.2, seed=2)
    arrays = np.load(path)
    return (arrays["train"], arrays["train_labels"]), (arrays["val"], arrays["val_labels"])


def categories(rows: int, columns: int, values: int, longest: int = 0) -> tuple[Data, Data]:
    rng = np.random.default_rng(0)
    cells = np.char.add("value", rng.integers(values, size=(rows, columns)).astype(str))
    frame = pd.DataFrame(cells.astype(object)).rename(columns="column{}".format)
    frame.iloc[0, 0] += "x" * longest
    data = frame, rng.integers(3, size=rows)
    return data, data


def words(classes: int, terms: int = 20_000) -> tuple[Data, Data]:
    """Five texts a class, each with four of its class's ten words and eight of any."""
    rng = np.random.default_rng(0)
    own, labels = rng.integers(terms, size=(classes, 10)), np.arange(6 * classes) % classes
    chosen = own[labels[:, None], rng.integers(10, size=(len(labels), 4))]
    columns = np.hstack([chosen, rng.integers(terms, size=(len(labels), 8))]).ravel()
    entries = np.ones(len(columns), np.float32), (np.arange(len(labels)).repeat(12), columns)
    matrix = sparse.csr_array(entries, (len(labels), terms))
    return (matrix[classes:], labels[classes:]), (matrix[:classes], labels[:classes])


def _fit(is_peer: bool, make: Callable[..., tuple[Data, Data]], *arguments: Any) -> str:
    from sklearn.linear_model import LogisticRegression

    from hierjax import InputError
    from hierjax.estimators import HierarchicalClassifier

    train, test = make(*arguments)
    model = LogisticRegression(max_iter=1000) if is_peer else HierarchicalClassifier(random_state=0)
    start = time.perf_counter()
    try:
        model.fit(*train)
    except InputError as error:
        return f"refused after {time.perf_counter() - start:.1f} s: {error}"
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return f"{seconds:.1f} s, {peak * GIGABYTES:.2f} GB, accuracy {100 * model.score(*test):.1f}%"


def fit(name: str, *arguments: Any, is_peer: bool = False) -> None:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        print(f"{name}: {process.submit(_fit, is_peer, *arguments).result()}", flush=True)


def python(*arguments: str) -> tuple[float, float]:
    """The seconds and the gigabytes that a program takes."""
    start, environment = time.perf_counter(), os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    process = subprocess.Popen([sys.executable, "-c", *arguments], env=environment)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - start, usage.ru_maxrss * GIGABYTES


def predict(folder: str) -> None:
    for rows in (5000, 100_000, 500_000):
        features, labels = gaussians(rows, 16, 20, 1.0, seed=rows)
        frame = pd.DataFrame(features).add_prefix("x").assign(label=[f"c{x}" for x in labels])
        frame.to_csv(f"{folder}/{rows}.csv", index=False, float_format="%.4f")
    run, output = f"--workdir={folder}/run", f"{folder}/answers.csv"
    python(HIERJAX, "train", "--config=table", run, f"--config.data.path={folder}/5000.csv")
    for rows in (5000, 100_000, 500_000, 500_000):  # The first fills the cache of programs.
        table = f"{folder}/{rows}.csv"
        ours, memory = python(HIERJAX, "predict", run, "--output", output, table)
        theirs, _ = python(PANDAS, table, f"{folder}/copy.csv")
        ratio = f"{ours / theirs:.1f} times pandas' {theirs:.1f} s"
        print(f"predict, {rows:,} rows: {ours:.1f} s, {ratio}, {memory:.2f} GB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["fit", "predict", "categories", "sparse"])
    parser.add_argument("--embeddings")
    args = parser.parse_args()
    for path in dict.fromkeys([None, args.embeddings]) if "fit" in args.parts else ():
        fit(f"{path or 'Gaussians'}, LogisticRegression", embeddings, path, is_peer=True)
        fit(f"{path or 'Gaussians'}, HierarchicalClassifier", embeddings, path)
    if "predict" in args.parts:
        with tempfile.TemporaryDirectory() as folder:
            predict(folder)
    if "categories" in args.parts:
        fit("50,000 rows of 2 columns of categories", categories, 50_000, 2, 20)
        fit("The same with one cell of 5,000 characters", categories, 50_000, 2, 20, 5000)
        for columns in (1000, 10_000):
            fit(f"200 rows of {columns:,} columns of categories", categories, 200, columns, 3)
    for classes in (3000, 30_000) if "sparse" in args.parts else ():
        fit(f"{classes:,} classes of 20,000 words", words, classes)


if __name__ == "__main__":
    main()
