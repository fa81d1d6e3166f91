"""Random predictions with awkward names, however they are saved, read back as they were written.

Unaided, they may instead be refused with flags that work. Damaged files raise only `InputError`.
"""

import contextlib
import csv
import gzip
import io
import json
import random
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from hierjax import InputError
from tests.evaluation.predictions.files import offered, read

WORDS = """label,id,file,class,target,score,prediction,index,name,top1,rank,error,y,NA,none,true,owl
cod,oak,fern,tank top,a;b,x|y,12 monkeys,=1+1,été,img.jpg,-,P(x),prob_1,label_2"""
NAMES = [*WORDS.replace("\n", ",").split(","), "tench, Tinca", 'the "thing"', "007", "17", "2"]


SEEDS = range(150)
TAXONOMY = "--hierarchy tree.json --classes classes.json"


def save(rng, stem, header, rows, *, needs_header):
    """Writes a table as programs and people do. Returns its name, and the headings that it got."""
    kind = rng.choice(["csv", "csv", "tsv", "txt", "csv.gz", "json", "jsonl", "parquet"])
    path, records = Path(f"{stem}.{kind}"), [dict(zip(header, row, strict=True)) for row in rows]
    if kind == "parquet":
        pd.DataFrame(records).to_parquet(path)
    elif kind.startswith("json"):
        lines = map(json.dumps, records) if kind == "jsonl" else [json.dumps(records)]
        path.write_text("\n".join(lines))
    else:
        separator, text = "\t" if kind == "tsv" else rng.choice(",;"), io.StringIO()
        if separator == ";" and rng.random() < 0.5:
            rows = [[str(c).replace(".", ",") if type(c) is float else c for c in r] for r in rows]
        if needs_header or rng.random() < 0.7:
            rows = [header, *rows]
            if rng.random() < 0.2:
                rows = [[n if n >= 0 else "", *row] for n, row in enumerate(rows, start=-1)]
            text.write(rng.choice(["", "", "Results of run 3\n\n", "# made by a script\n"]))
        else:
            header = None
        quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
        csv.writer(text, delimiter=separator, quoting=quoting).writerows(rows)
        content = text.getvalue().encode(rng.choice(["utf-8", "utf-8-sig"]))
        path.write_bytes(gzip.compress(content) if kind == "csv.gz" else content)
    return str(path), header


def example(seed):
    """Writes two files. Returns them, the flags that say all about them, and the right result."""
    rng = random.Random(seed)
    classes, count = rng.sample(NAMES, rng.randint(3, 7)), rng.choice([2, 3, 5, 12, 70])
    Path("tree.json").write_text(
        json.dumps({"even things": classes[::2], "odd things": classes[1::2]})
    )
    Path("classes.json").write_text(json.dumps(classes))
    logits = np.array([rng.sample(range(-30, 30), len(classes)) for _ in range(count)]) / 9 + 0.013
    ids = rng.choice([[f"d/i{n}.jpg" for n in range(count)], rng.sample(range(100, 999), count)])
    truth = [rng.randrange(len(classes)) for _ in range(count)]
    spell = rng.choice([classes.__getitem__, classes.__getitem__, int])
    form = rng.choice(["scores", "ranking", "lists", "labels", "row-per-rank"])
    length = {"scores": len(classes), "labels": 1}.get(form, rng.randint(2, len(classes) - 1))
    best = np.argsort(-logits)[:, :length].tolist()
    expected = sorted(
        ([classes[y]], [classes[k] for k in row]) for y, row in zip(truth, best, strict=True)
    )

    rows, keys, header = [list(map(spell, row)) for row in best], ids, ["prediction"]
    if form == "scores":
        values = rng.choice([logits, softmax(logits, 1), 100 * softmax(logits, 1)])
        prefix = rng.choice(["", "", "prob_"])
        header, rows = [prefix + name for name in classes], values.round(6).tolist()
    elif form == "row-per-rank":
        header, keys = ["species", "confidence"], [key for key in ids for _ in range(length)]
        rows = [[name, 1 / (2 + n)] for row in rows for n, name in enumerate(row)]
    elif form == "ranking":
        stem = rng.choice(["top", "pred_", "label_"])
        header = [f"{stem}{n + 1}" for n in range(length)]
    elif form == "lists":
        rows = [[row] for row in rows]
    has_ids = form == "row-per-rank" or rng.random() < 0.6
    order = rng.sample(range(count), count) if has_ids else range(count)
    labels, label_header = (
        [[spell(truth[n])] for n in order],
        ["y_true" if "label" in classes else "label"],
    )
    if has_ids:
        header, rows = ["image", *header], [[i, *row] for i, row in zip(keys, rows, strict=True)]
        label_header = ["image", *label_header]
        labels = [[ids[n], *row] for n, row in zip(order, labels, strict=True)]
    first, headed = save(rng, "p", header, rows, needs_header=form == "row-per-rank")
    second, label_headed = save(rng, "y", label_header, labels, needs_header=False)

    def headings(given, written):
        return given or [f"column {n + 1}" for n in range(len(written))]

    header, label_header = headings(headed, header), headings(label_headed, label_header)
    flags = {
        "headers": ["none", "predictions", "labels", "both"][bool(headed) + 2 * bool(label_headed)],
        "prediction-format": "ranking" if form == "lists" else form,
        "prediction-column": ",".join(header[has_ids : 2 if form == "row-per-rank" else None]),
        "label-format": "labels",
        "label-column": label_header[-1],
        "labels-are": "columns" if spell is int else "names",
        "pair-by": f"{header[0]},{label_header[0]}" if has_ids else "position",
    }
    if form == "scores":
        flags["scores"] = "logits" if values is logits else "softmax"
        del flags["prediction-column"]
    spec = shlex.join(f"--{name}={value}" for name, value in flags.items())
    return {first: None, second: None}, spec, expected


def results(files, flags, depth=3):
    """What a user may get by pasting the printed flags, or at once."""
    try:
        return [read(files, flags)]
    except InputError as error:
        choices = offered(error) if depth and "    --" in str(error) else ()
    return [found for choice in choices for found in results(files, f"{flags} {choice}", depth - 1)]


def test_a_fully_specified_read_returns_what_was_written():
    for seed in SEEDS:
        files, spec, expected = example(seed)
        assert read(files, f"{TAXONOMY} {spec}") == expected, f"seed {seed}"


def test_an_unaided_read_is_right_or_is_refused_with_flags_that_work():
    refused = 0
    for seed in SEEDS:
        files, _, expected = example(seed)
        try:
            assert read(files, TAXONOMY) == expected, f"seed {seed}"
        except InputError:
            assert expected in results(files, TAXONOMY), f"seed {seed}"
            refused += 1
    assert refused < 0.05 * len(SEEDS)


SPLINTERS = [*'",;\t\n #%-.0[]{}:', "", "nan", "1e999", "9" * 30, "null", "[]", "{}", "id", "\0"]


@pytest.mark.slow
def test_damaged_files_raise_only_input_errors():
    refused = 0
    for seed in SEEDS:
        rng = random.Random(seed)
        files, *_ = example(seed)
        path = Path(rng.choice(list(files)))
        content = path.read_bytes()
        for _ in range(rng.randint(1, 4)):
            start = rng.randrange(min(len(content), 300) + 1)
            end = start + rng.choice([0, 0, 1, 3, 20, 10_000])
            content = content[:start] + rng.choice(SPLINTERS).encode() + content[end:]
        path.write_bytes(content)
        try:
            read(files, TAXONOMY)
        except InputError:
            refused += 1
    assert 0 < refused < len(SEEDS)


def test_json_of_any_shape_raises_only_input_errors():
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
    other = "owl\nowl\ncod"
    read_back = 0
    for seed in SEEDS:
        text = json.dumps(value(random.Random(seed), 3))
        files = {"p.json": text, "y.txt": other} if seed % 2 else {"p.txt": other, "y.json": text}
        with contextlib.suppress(InputError):
            read_back += bool(read(files, TAXONOMY))
    assert read_back > 0
