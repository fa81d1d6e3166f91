"""Random predictions with awkward names read back the same or are refused, however they are saved.

Damaged files raise nothing but `InputError`.
"""

import contextlib
import csv
import io
import json
import random
import types
from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax

from hierjax import InputError
from hierjax.evaluation import Results, predictions

pytestmark = pytest.mark.filterwarnings("ignore::hierjax.errors.InputWarning")

WORDS = """label,id,file,class,target,score,prediction,index,name,top1,rank,error,y,NA,none,true,owl
cod,oak,fern,tank top,a;b,x|y,12 monkeys,=1+1,été,img.jpg,-,P(x),prob_1,label_2"""
NAMES = [*WORDS.replace("\n", ",").split(","), "tench, Tinca", 'the "thing"', "007", "17", "2"]


class Recorder:
    """Stands in for the evaluator, which would compile for every taxonomy."""

    def __init__(self, hierarchy, **_):
        self.hierarchy, self.seen = hierarchy, {}

    def add(self, indices, outputs):
        values = outputs.get("logits", outputs.get("probs"))
        ranking = outputs["ranking"] if values is None else np.argsort(-values, kind="stable")
        names = np.array(self.hierarchy.names)
        for index, label, row in zip(indices, outputs["labels"], ranking, strict=True):
            if label >= 0:
                self.seen[int(index)] = (names[label], names[row].tolist())

    def result(self):
        arrays = {"indices": np.array(list(self.seen), int)}
        return Results("classification", self.hierarchy, {}, arrays, self.seen)


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(predictions, "ClassificationEvaluator", Recorder)
    monkeypatch.setattr(predictions, "_doubt_order", lambda results: [])
    monkeypatch.setattr(predictions, "_check_order", lambda *_: None)

    def read_back(files):
        options = predictions.Options(files[1], "tree.json", classes=["classes.json"])
        return predictions.evaluate_predictions([files[0]], options)[0].details

    return read_back


def example(rng):
    classes, count = rng.sample(NAMES, rng.randint(3, 7)), rng.choice([2, 3, 5, 12, 70])
    tree = {"even things": classes[::2], "odd things": classes[1::2]}
    Path("tree.json").write_text(json.dumps(tree))
    Path("classes.json").write_text(json.dumps(classes))
    logits = np.array([rng.sample(range(-30, 30), len(classes)) for _ in range(count)]) / 20 + 0.013
    ids = rng.choice([[f"d/i{n}.jpg" for n in range(count)], rng.sample(range(100, 999), count)])
    truth = [rng.randrange(len(classes)) for _ in range(count)]
    return types.SimpleNamespace(classes=classes, logits=logits, ids=ids, truth=truth)


def save(rng, stem, header, rows, *, needs_header):
    """Writes a table in one of the ways that programs and people do."""
    kind = rng.choice(["csv", "csv", "tsv", "txt", "json", "jsonl", "npz"])
    path, keys = Path(f"{stem}.{kind}"), [str(cell) for cell in header]
    if kind == "npz" and "file" not in keys and len(keys) < 3:
        np.savez(path, **dict(zip(keys, zip(*rows, strict=True), strict=True)))
    elif kind.startswith("json"):
        records = [dict(zip(keys, row, strict=True)) for row in rows]
        lines = map(json.dumps, records) if kind == "jsonl" else [json.dumps(records)]
        path.write_text("\n".join(lines))
    else:
        path = path.with_suffix(".csv") if kind == "npz" else path
        separator, text = "\t" if kind == "tsv" else rng.choice(",;"), io.StringIO()
        if separator == ";" and rng.random() < 0.5:
            rows = [[str(c).replace(".", ",") if type(c) is float else c for c in r] for r in rows]
        if needs_header or rng.random() < 0.7:
            rows = [header, *rows]
            if rng.random() < 0.2:
                rows = [[n if n >= 0 else "", *row] for n, row in enumerate(rows, start=-1)]
            text.write(rng.choice(["", "", "Results of run 3\n\n", "# made by hand\n"]))
        quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
        csv.writer(text, delimiter=separator, quoting=quoting).writerows(rows)
        path.write_text(text.getvalue(), rng.choice(["utf-8", "utf-8-sig"]), newline="")
    return str(path)


def write(rng, data):
    """The two files, the order of the labels' rows, and how many ranks the predictions give."""
    classes, count = data.classes, len(data.ids)
    spell = rng.choice([classes.__getitem__, classes.__getitem__, int])
    ranking = [list(map(spell, row)) for row in np.argsort(-data.logits).tolist()]
    form, has_ids = rng.choice(["scores", "ranking", "labels", "rows"]), rng.random() < 0.6
    length = {"scores": len(classes), "labels": 1}.get(form, rng.randint(2, len(classes) - 1))
    ids, has_ids = data.ids, has_ids or form == "rows"
    if form == "scores":
        values = rng.choice([data.logits, softmax(data.logits, 1), 100 * softmax(data.logits, 1)])
        prefix = rng.choice(["", "", "prob_"])
        header, rows = [prefix + name for name in classes], values.round(6).tolist()
    elif form == "rows":
        header, ids = ["species", "score"], [key for key in ids for _ in range(length)]
        rows = [[name, 1 / (2 + n)] for row in ranking for n, name in enumerate(row[:length])]
    else:
        stem = rng.choice(["top", "pred_", "label_"])
        header = [f"{stem}{n + 1}" for n in range(length)] if length > 1 else ["prediction"]
        rows = [row[:length] for row in ranking]
    order = rng.sample(range(count), count) if has_ids else list(range(count))
    labels = [[spell(data.truth[n])] for n in order]
    label_header = [rng.choice(["label", "target", "y_true"])]
    if has_ids:
        key = next(key for key in rng.sample(["id", "file", "image"], 3) if key not in header)
        header, rows = [key, *header], [[i, *row] for i, row in zip(ids, rows, strict=True)]
        label_header = [key, *label_header]
        labels = [[data.ids[n], *row] for n, row in zip(order, labels, strict=True)]
    if not has_ids and rng.random() < 0.3:
        np.save(first := "p.npy", rows)
    else:
        first = save(rng, "p", header, rows, needs_header=form == "rows")
    return [first, save(rng, "y", label_header, labels, needs_header=False)], order, length


SEEDS = range(250)


@pytest.mark.slow
def test_every_spelling_reads_back_the_same_or_is_refused(read):
    refused = 0
    for seed in SEEDS:
        rng = random.Random(seed)
        data = example(rng)
        files, order, length = write(rng, data)
        names = np.array(data.classes)
        ranking = names[np.argsort(-data.logits)[:, :length]].tolist()
        expected = {row: (names[data.truth[n]], ranking[n]) for row, n in enumerate(order)}
        try:
            assert read(files) == expected, f"seed {seed}"
        except InputError:
            refused += 1
    assert refused < 0.1 * len(SEEDS)


SPLINTERS = [*'",;\t\n #%-.0[]{}:', "", "nan", "1e999", "9" * 30, "null", "[]", "{}", "id", "\0"]


@pytest.mark.filterwarnings("ignore:Reading `.npy`")
@pytest.mark.slow
def test_damaged_files_raise_only_input_errors(read):
    refused = 0
    for seed in SEEDS:
        rng = random.Random(seed)
        files, *_ = write(rng, example(rng))
        path = Path(rng.choice(files))
        content = path.read_bytes()
        for _ in range(rng.randint(1, 4)):
            start = rng.randrange(min(len(content), 300) + 1)
            end = start + rng.choice([0, 0, 1, 3, 20, 10_000])
            content = content[:start] + rng.choice(SPLINTERS).encode() + content[end:]
        path.write_bytes(content)
        try:
            read(files)
        except InputError:
            refused += 1
    assert 0 < refused < len(SEEDS)


def test_json_of_any_shape_raises_only_input_errors(read):
    keys = ["id", "label", "prediction", "scores", "classes", "images", "annotations", "filepath"]

    def value(rng, depth):
        kind = rng.randrange(3) if depth else 0
        if kind == 0:
            return rng.choice([None, True, 0, 1, 0.5, 10**30, "", "owl", "a;;;;;;b", "a/b.jpg"])
        items = [value(rng, depth - 1) for _ in range(rng.randrange(4))]
        items = items[:1] * 3 if rng.random() < 0.5 else items
        return items if kind == 1 else dict(zip(rng.sample(keys, 3), items, strict=False))

    Path("tree.json").write_text('{"bird": ["owl", "crow"], "fish": ["cod"]}')
    Path("classes.json").write_text('["owl", "crow", "cod"]')
    Path("other.txt").write_text("owl\nowl\ncod")
    read_back = 0
    for seed in SEEDS:
        Path("any.json").write_text(json.dumps(value(rng := random.Random(seed), 3)))
        with contextlib.suppress(InputError):
            read_back += bool(read(rng.sample(["any.json", "other.txt"], 2)))
    assert read_back > 0
