"""One model's predictions for 60 examples, and the means to save, read and score them."""

import argparse
import gzip
import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax

from hierjax.cli import answer_flags, predictions
from hierjax.evaluation.predictions import evaluate_predictions
from hierjax.io.predictions.loading import Loader
from hierjax.io.predictions.scores import kind_of
from hierjax.io.predictions.spec import Options
from hierjax.io.predictions.vocabulary import NONE, ROOT, UNKNOWN
from hierjax.io.resolve import Ambiguous
from tests.evaluation.samples import CLASSES, plain_metrics, sample

LOGITS, LABELS = sample()
PROBS = softmax(LOGITS.astype(np.float64), axis=1)
EXPECTED = plain_metrics(LOGITS, LABELS)
NAMES = np.array(CLASSES)[LABELS]
ARGSORT = np.argsort(-LOGITS, axis=1)
BEST = np.array(CLASSES)[ARGSORT[:, 0]]
IDS = [f"img{row}.jpg" for row in range(len(LABELS))]
FRAME = pd.DataFrame(PROBS, columns=CLASSES)
TRUTH = pd.DataFrame({"id": IDS, "label": NAMES})
SHUFFLED = TRUTH.sample(frac=1, random_state=0)
LISTED = "--classes classes.txt"

_PARSER = argparse.ArgumentParser()
predictions.add_arguments(_PARSER)
answer_flags.add_calibration(_PARSER, "")


def lines(values):
    return "".join(f"{value}\n" for value in values)


def csv(frame, **options):
    return frame.to_csv(**{"index": False, **options})


def write(files, flags=""):
    """Saves files. Those called p* are scored against the one called y*, or else themselves."""
    for name, content in files.items():
        if content is None:  # It is there already.
            continue
        if name.endswith(".parquet"):
            content.to_parquet(name)
        elif name.endswith(".xlsx"):
            content.to_excel(name, index=False)
        elif name.endswith(".npy"):
            np.save(name, content)
        elif name.endswith(".npz"):
            np.savez(name, **content)
        else:
            is_text = isinstance(content, str)
            text = content if is_text else json.dumps(content, default=np.ndarray.tolist)
            Path(name).write_bytes(
                (gzip.compress if name.endswith(".gz") else bytes)(text.encode())
            )
    paths = [name for name in files if name.startswith("p")]
    labels = next((name for name in files if name.startswith("y")), paths[0])
    return paths, options_of(f"--labels {labels} --hierarchy tree.csv {flags}")


def options_of(flags):
    return Options.from_flags(_PARSER.parse_args(shlex.split(flags)))


def score(files, flags=""):
    results = evaluate_predictions(*write(files, flags))
    return results if results[1:] else results[0]


def read(files, flags=""):
    """Each example's true labels and its predicted ones, the best first, in sorted order."""
    paths, options = write(files, flags)
    loader = Loader(options)
    ((found, labels, pairing),) = loader.paired(paths)
    names = dict(enumerate(loader.vocabulary.selection.names)) | {ROOT: "root", UNKNOWN: "?"}
    nodes = found.values
    if found.has_scores:
        kind_of(found, options.scores, is_multilabel=labels.is_multilabel)
        columns = loader.vocabulary.selection.labels.nodes(found.classes)
        nodes = columns[np.argsort(-found.values, axis=1, kind="stable")]
    true, predicted = (
        [[names[node] for node in row if node != NONE] for row in rows.tolist()]
        for rows in (labels.values[pairing.rows], nodes)
    )
    return sorted(zip(map(sorted, true), predicted, strict=True))


def offered(refusal):
    """The flags that a refusal prints, one text for each reading."""
    assert isinstance(refusal, Ambiguous), refusal
    return [line.strip() for line in str(refusal).splitlines() if line.startswith("    --")]


def assert_right(results):
    np.testing.assert_allclose(
        [results.metrics[key] for key in EXPECTED], [*EXPECTED.values()], 1e-6
    )
