"""Small files as tools and people save them, each with its right result.

A file is either read unaided, or refused with flags of which one set gives that result.
"""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import log_softmax

from hierjax import InputError
from tests.evaluation.predictions.files import (
    ARGSORT,
    BEST,
    FRAME,
    IDS,
    LABELS,
    LISTED,
    LOGITS,
    NAMES,
    PROBS,
    SHUFFLED,
    TRUTH,
    csv,
    lines,
    offered,
    read,
)
from tests.evaluation.samples import CLASSES, GROUPS, LINEAGES

SORTED, SORTED_LOGITS = sorted(CLASSES), LOGITS[:, np.argsort(CLASSES)]
ORDER = ARGSORT[:, :5]
TOP, TOP_PROBS = np.array(CLASSES)[ORDER], np.take_along_axis(PROBS, ORDER, axis=1)
SCORED = list(zip(TOP.tolist(), TOP_PROBS.tolist(), strict=True))
LONG = pd.DataFrame({"file_name": np.repeat(IDS, 5), "species": TOP.ravel()})
NAMED, WITH_IDS = {"y.npy": NAMES}, FRAME.assign(id=IDS)


def right(depth, labels=None):
    """What `read` gives for the top `depth` classes."""
    labels = labels or [[name] for name in NAMES.tolist()]
    return sorted(
        zip(map(sorted, labels), np.array(CLASSES)[ARGSORT[:, :depth]].tolist(), strict=True)
    )


def levels(names):
    """As HiClass has them: a column for each level, and blanks after a shallow class."""
    return np.array([[*LINEAGES[name], ""][:3] for name in names])


def joined(names, joint):
    return [joint.join(LINEAGES[name]) for name in names]


def beside_probs(ranks, prefix):
    parts = pd.DataFrame(ranks).add_prefix(prefix), pd.DataFrame(TOP_PROBS).add_prefix("prob_")
    return csv(pd.concat(parts, axis=1))


def headed(*header):
    return csv(pd.DataFrame(TOP, columns=header))


def with_ids(**columns):
    return csv(pd.DataFrame({"id": IDS, **columns}))


SCORES = {
    "logits": ("p.npy", LOGITS, LISTED),
    "log-probabilities": ("p.npy", log_softmax(LOGITS, axis=1), LISTED),
    "percentages": ("p.npy", 100 * PROBS, LISTED),
    "Fortran order": ("p.npy", np.asfortranarray(PROBS), LISTED),
    "batches of one": ("p.npy", LOGITS[:, None], LISTED),
    "archive": (
        "p.npz",
        {"logits": SORTED_LOGITS, "features": LOGITS, "classes": SORTED},
        "",
    ),
    "header": ("p.csv", csv(FRAME[SORTED]), ""),
    "header against a list": ("p.csv", csv(FRAME[SORTED]), LISTED),
    "sorted": ("p.npy", FRAME[SORTED].to_numpy(), "--classes sorted"),
    "index": ("p.csv", csv(FRAME, index=True), ""),
    "no header": ("p.csv", csv(FRAME, header=False), LISTED),
    "counting header": ("p.csv", csv(pd.DataFrame(PROBS), index=True), LISTED),
    "header counting from 1": ("p.csv", csv(FRAME, header=list("123456")), LISTED),
    "R's header": ("p.csv", csv(FRAME, header=[f"V{i}" for i in range(1, 7)]), LISTED),
    "prefixes": ("p.csv", csv(FRAME[SORTED].add_prefix("prob_")), ""),
    "brackets": ("p.csv", csv(FRAME.add_prefix("P(").add_suffix(")")), ""),
    "decimal commas": ("p.csv", "Results\n\n" + csv(FRAME, sep=";", decimal=","), ""),
    "savetxt": ("p.txt", csv(FRAME, sep=" ", header=False, float_format="%.18e"), LISTED),
    "savetxt's header": ("p.csv", "# " + csv(FRAME), ""),
    "tidymodels": ("p.csv", csv(FRAME.add_prefix(".pred_").assign(**{".pred_class": BEST})), ""),
    "target names": ("p.npz", {"logits": SORTED_LOGITS, "target_names": SORTED}, LISTED),
    "Keras' classes": ("p.npz", {"probs": PROBS, "classes": LABELS}, LISTED),
    "percent signs": ("p.csv", csv(FRAME.map("{:.9%}".format)), ""),
    "three decimals after commas": (
        "p.csv",
        csv(pd.DataFrame(LOGITS, columns=CLASSES), sep=";", decimal=",", float_format="%.3f"),
        "",
    ),
    "savetxt's header with spaces": (
        "p.txt",
        "# " + csv(FRAME[SORTED].rename(columns={"sea bass": "seabass"}), sep=" "),
        "",
    ),
    "row numbers": ("p.csv", FRAME.to_csv(header=False), LISTED),
    "JSON rows": ("p.json", LOGITS, LISTED),
    "JSON records": ("p.json", FRAME.to_json(orient="records"), ""),
    "JSON lines": ("p.jsonl", FRAME.to_json(orient="records", lines=True), ""),
    "JSON by class, as pandas writes it": ("p.json", FRAME[SORTED].to_json(), ""),
    "JSON by column": ("p.json", {"logits": LOGITS, "classes": CLASSES, "model": "vit"}, ""),
    "JSON lists in records": ("p.json", [{"probs": row} for row in PROBS], LISTED),
    "with labels": ("p.csv", csv(FRAME.assign(label=NAMES, prediction=LOGITS.argmax(1))), ""),
    "gzip": ("p.csv.gz", csv(FRAME), ""),
    "gzipped JSON lines": ("p.jsonl.gz", WITH_IDS.to_json(orient="records", lines=True), ""),
    "a workbook": ("p.xlsx", WITH_IDS, ""),
    "Parquet": ("p.parquet", WITH_IDS, ""),
    "Parquet with lists": ("p.parquet", pd.DataFrame({"id": IDS, "logits": list(LOGITS)}), LISTED),
    "Parquet with a struct": ("p.parquet", pd.DataFrame({"scores": FRAME.to_dict("records")}), ""),
    "lists in cells": ("p.csv", with_ids(probs=PROBS.tolist()), LISTED),
    "arrays in cells": ("p.csv", with_ids(probs=list(PROBS)), LISTED),
    "mappings in cells": ("p.csv", with_ids(scores=FRAME.to_dict("records")), ""),
    "mappings by id": ("p.json", dict(zip(IDS, FRAME.to_dict("records"), strict=True)), ""),
    "numbered headings": (
        "p.csv",
        csv(pd.DataFrame(LOGITS).add_prefix("logit_").assign(pred=BEST)),
        LISTED,
    ),
    "file names and no header": ("p.csv", FRAME.set_axis(IDS).to_csv(header=False), LISTED),
    "paths as headings": ("p.csv", csv(FRAME, header=joined(CLASSES, " > ")), ""),
    "capitals and a title": ("p.tsv", "Scores\n\n" + csv(WITH_IDS, sep="\t").upper(), ""),
    "beside the top five": ("p.npz", {"logits": LOGITS, "top5": ORDER}, LISTED),
    "numbered by class": ("p.csv", csv(pd.DataFrame(PROBS).add_prefix("class_")), LISTED),
    "a suffix, beside other numbers": (
        "p.csv",
        csv(FRAME.add_suffix("_prob").assign(seconds=0.5)),
        "",
    ),
    "logits and probabilities": (
        "p.csv",
        csv(
            pd.DataFrame(LOGITS, columns=CLASSES).add_prefix("logit_").join(FRAME.add_prefix("p_"))
        ),
        "",
    ),
    "a skipped column": ("p.csv", csv(FRAME.assign(width=640)), "--skip-columns width"),
    "beside all ranks": ("p.npz", {"probs": PROBS, "ranks": ARGSORT}, LISTED),
}
LABEL_FILES = {
    "numbers": ("y.npy", LABELS),
    "a column of floats": ("y.npy", LABELS[:, None].astype(float)),
    "names": ("y.npy", NAMES),
    "bytes": ("y.npy", NAMES.astype("S")),
    "one-hot": ("y.npy", np.eye(6)[LABELS]),
    "dummies": ("y.csv", csv(pd.get_dummies(NAMES))),
    "one-hot table": ("y.csv", csv(pd.get_dummies(NAMES, dtype=float).assign(image=IDS))),
    "archive": ("y.npz", {"images": np.zeros((60, 2, 2)), "labels": LABELS}),
    "an order of its own": ("y.npz", {"labels": 5 - LABELS, "classes": CLASSES[::-1]}),
    "savetxt": ("y.txt", lines(f"{label:.18e}" for label in LABELS)),
    "header": ("y.csv", lines(["Label", *NAMES])),
    "title": ("y.csv", lines(["The test set", "", "y_true", *LABELS])),
    "series": ("y.csv", pd.Series(LABELS).to_csv()),
    "file and number": ("y.txt", lines(f"{i} {n}" for i, n in zip(IDS, LABELS, strict=True))),
    "no header": ("y.csv", csv(TRUTH, header=False)),
    "a lineage": (
        "y.csv",
        csv(pd.DataFrame({"class": np.array(GROUPS[2])[LABELS], "species": NAMES})),
    ),
    "paths": ("y.txt", lines(f"val/{name}/{i}" for i, name in zip(IDS, NAMES, strict=True))),
    "JSON names": ("y.json", NAMES),
    "JSON numbers": ("y.json", LABELS),
    "JSON by id": ("y.json", dict(zip(IDS, NAMES.tolist(), strict=True))),
    "JSON records": ("y.json", TRUTH.to_json(orient="records")),
    "JSON by column": ("y.json", {"labels": LABELS}),
    "pandas' JSON": ("y.json", TRUTH.to_json()),
    "numbers spelt in two ways": ("y.csv", lines(["label", *LABELS[:9], *LABELS[9:] * 1.0])),
    "name beside number": ("y.csv", csv(TRUTH.assign(class_id=LABELS + 50, fold=1))),
    "an unknown heading": ("y.txt", lines(["verdict", *NAMES])),
    "pandas' header": ("y.csv", csv(pd.Series(LABELS))),
    "gzip": ("y.txt.gz", lines(NAMES)),
    "Parquet": ("y.parquet", TRUTH),
    "one-hot Parquet": ("y.parquet", pd.get_dummies(NAMES)),
    "one-hot without a header": (
        "y.txt",
        csv(pd.get_dummies(LABELS, dtype=int), header=False, sep=" "),
    ),
    "JSON lines": ("y.jsonl", TRUTH.to_json(orient="records", lines=True)),
    "paths as text": ("y.csv", with_ids(label=joined(NAMES, " > "))),
    "paths with semicolons": ("y.txt", lines(joined(NAMES, ";"))),
    "paths as tuples": ("y.csv", with_ids(label=[tuple(LINEAGES[name]) for name in NAMES])),
    "paths as JSON lists": ("y.json", [LINEAGES[name] for name in NAMES]),
    "a column for each level": (
        "y.csv",
        csv(pd.DataFrame(levels(NAMES), columns=["l1", "l2", "l3"])),
    ),
    "levels from the bottom up": ("y.csv", with_ids(fine=NAMES, coarse=levels(NAMES)[:, 0])),
    "an array of levels": ("y.npy", levels(NAMES)),
    "a name beside its column": ("y.csv", csv(pd.DataFrame({"target": LABELS, "animal": NAMES}))),
    "beside a remark": ("y.csv", csv(TRUTH.assign(note=["owl", "blurred"] * 30))),
    "file and name": ("y.txt", lines(f"{i}\t{n}" for i, n in zip(IDS, NAMES, strict=True))),
}
RANKINGS = {
    "numbers": ("p.npy", ORDER.astype(np.int16)),
    "numbers as floats": ("p.npy", ORDER.astype(np.float32)),
    "names": ("p.npy", TOP),
    "timm's lists": (
        "p.csv",
        csv(pd.DataFrame({"file": IDS, "Index": ORDER.tolist(), "prob": TOP_PROBS.tolist()})),
    ),
    "torch.topk": ("p.npz", {"values": TOP_PROBS, "indices": ORDER}),
    "numpy.argsort": ("p.npz", {"probs": TOP_PROBS[:, ::-1], "top5": ORDER[:, ::-1]}),
    "ordered by their scores alone": (
        "p.csv",
        csv(
            pd.DataFrame(
                {
                    f"{key}{5 - n}": values[:, n]
                    for n in range(5)
                    for key, values in [("class", TOP), ("score", TOP_PROBS)]
                }
            )
        ),
    ),
    "beside scores": ("p.npz", {"scores": TOP_PROBS, "classes": ORDER}),
    "savetxt": ("p.txt", csv(pd.DataFrame(ORDER), header=False, sep=" ")),
    "no header": ("p.csv", csv(pd.DataFrame(TOP), header=False)),
    "counting header": ("p.csv", csv(pd.DataFrame(TOP))),
    "counting header and index": ("p.csv", pd.DataFrame(ORDER).to_csv()),
    "files and numbers": ("p.csv", pd.DataFrame(ORDER, IDS).to_csv(header=False)),
    "names beside probabilities": ("p.csv", beside_probs(TOP, "label_")),
    "timm": ("p.csv", beside_probs(ORDER, "index_")),
    "a plain first": ("p.csv", headed("pred", *(f"pred_{rank}" for rank in range(2, 6)))),
    "pandas' repeats": ("p.csv", headed("pred", *(f"pred.{rank}" for rank in range(1, 5)))),
    "ordinals": ("p.csv", headed(*(f"{n} label" for n in ["First", "2nd", "3rd", "4th", "5th"]))),
    "backwards": ("p.csv", csv(pd.DataFrame({f"top{n + 1}": ORDER[:, n] for n in range(5)[::-1]}))),
    "beside the best": ("p.csv", csv(pd.DataFrame(TOP).add_prefix("top_").assign(prediction=BEST))),
    "JSON pairs": ("p.json", [[*zip(*row, strict=True)][::-1] for row in SCORED]),
    "JSON mappings": ("p.json", [dict(sorted(zip(*row, strict=True))) for row in SCORED]),
    "Kaggle": ("p.csv", csv(TRUTH.assign(label=[" ".join(map(str, row)) for row in ORDER]))),
    "lists in cells": ("p.csv", csv(TRUTH.assign(label=TOP.tolist()))),
    "pybioclip": (
        "p.csv",
        csv(LONG.assign(score=TOP_PROBS.ravel()).sample(frac=1, random_state=0)),
    ),
    "a row for each rank": ("p.csv", csv(LONG.assign(rank=[1, 2, 3, 4, 5] * 60)[::-1])),
    "JSON rows": ("p.json", ORDER),
    "JSON by id": ("p.json", dict(zip(IDS, TOP, strict=True))),
    "JSON records": ("p.json", [{"id": i, "top5": row} for i, row in zip(IDS, TOP, strict=True)]),
    "a pipeline's": ("p.json", [[{"label": name, "score": 0.1} for name in row] for row in TOP]),
    "NumPy's lists in cells": ("p.csv", with_ids(label=list(TOP), prob=list(TOP_PROBS))),
    "lists that end with the best": (
        "p.csv",
        with_ids(label=list(TOP[:, ::-1]), prob=list(TOP_PROBS[:, ::-1])),
    ),
    "NumPy's numbers in cells": ("p.csv", with_ids(pred=list(ORDER))),
    "NumPy's scalars in cells": ("p.csv", with_ids(top5=list(map(list, TOP)))),
    "pairs in cells": ("p.csv", with_ids(top=[[*zip(*row, strict=True)] for row in SCORED])),
    "semicolons in cells": ("p.csv", with_ids(predictions=list(map("; ".join, TOP)))),
    "Parquet": (
        "p.parquet",
        pd.DataFrame({"id": IDS, "label": list(TOP), "score": list(TOP_PROBS)}),
    ),
    "JSON lines of lists": ("p.jsonl", lines(map(json.dumps, TOP.tolist()))),
    "names and scores in turn": (
        "p.csv",
        with_ids(
            **{
                f"top{n + 1}_{k}": x[:, n]
                for n in range(5)
                for k, x in [("name", TOP), ("prob", TOP_PROBS)]
            }
        ),
    ),
    "a list beside its first": ("p.csv", with_ids(pred=BEST, top5=TOP.tolist())),
    "tensors in cells": ("p.csv", with_ids(pred=[f"tensor({row})" for row in ORDER.tolist()])),
    "a zero-shot pipeline's": ("p.json", [{"labels": a, "scores": b} for a, b in SCORED]),
}
ANSWERS = {
    "lines": ({"p.txt": lines(BEST), "y.txt": lines(NAMES)}, ""),
    "numbers": ({"p.npy": LOGITS.argmax(axis=1), "y.npy": LABELS}, LISTED),
    "one table": ({"p.csv": csv(TRUTH.assign(prediction=BEST, confidence=PROBS.max(1)))}, ""),
    "a submission": ({"p.csv": csv(TRUTH.assign(label=BEST)), "y.csv": csv(SHUFFLED)}, ""),
    "remarks": ({"p.csv": csv(TRUTH.assign(pred=BEST, conf=0.5, loss=0.1, entropy=0.2))}, ""),
    "timm": (
        {"p.csv": csv(pd.DataFrame({"index": LOGITS.argmax(1), "prob": 0.5})), "y.npy": LABELS},
        LISTED,
    ),
    "row numbers": (
        {"p.csv": lines(f"{i},{n}" for i, n in enumerate(LOGITS.argmax(1))), "y.npy": LABELS},
        LISTED,
    ),
    "a column for each level": (
        {
            "p.csv": csv(TRUTH.assign(label=BEST, group=np.array(GROUPS[1])[LOGITS.argmax(1)])),
            "y.npy": NAMES,
        },
        "",
    ),
    "named columns": (
        {"p.csv": csv(pd.DataFrame({"a": LOGITS.argmax(1), "b": LABELS}))},
        f"--prediction-column a --label-column b {LISTED}",
    ),
    "one archive": ({"p.npz": {"y_true": NAMES, "y_pred": BEST}}, ""),
    "lists of one": ({"p.csv": with_ids(prediction=BEST[:, None].tolist()), **NAMED}, ""),
    "arrays of levels": ({"p.npy": levels(BEST), "y.npy": levels(NAMES)}, ""),
    "paths": ({"p.csv": with_ids(label=joined(BEST, "/")), **NAMED}, ""),
    "a name and its number": (
        {"p.csv": with_ids(pred_id=ARGSORT[:, 0] + 9, pred_name=BEST), **NAMED},
        "",
    ),
    "levels of both": (
        {
            "p.csv": with_ids(
                true_l1=levels(NAMES)[:, 0], true_l2=NAMES, pred_l1=levels(BEST)[:, 0], pred_l2=BEST
            )
        },
        "",
    ),
    "a number and its score, without a header": (
        {
            "p.csv": csv(pd.DataFrame({"a": IDS, "b": ARGSORT[:, 0], "c": 0.5}), header=False),
            **NAMED,
        },
        LISTED,
    ),
    "a heading's word in a cell": (
        {"p.csv": csv(pd.DataFrame({"guess": BEST, "status": ["ok", "error"] * 30})), **NAMED},
        "",
    ),
    "one Parquet file": ({"p.parquet": TRUTH.assign(prediction=BEST)}, ""),
    "columns from 1": (
        {"p.npy": ARGSORT[:, 0] + 1, "y.npy": LABELS + 1},
        f"--labels-are columns-from-1 {LISTED}",
    ),
}
BY_NUMBER = pd.DataFrame({"id": range(500, 560), "label": NAMES})[::-1]
PAIRS = {
    "ids": (WITH_IDS, SHUFFLED),
    "ids under any heading": (
        FRAME.assign(specimen=IDS),
        SHUFFLED.rename(columns={"id": "specimen"}),
    ),
    "numbers as ids": (FRAME.assign(observation_id=range(500, 560)), BY_NUMBER),
    "folders": (FRAME.assign(filename=[f"val\\{name}" for name in IDS]), SHUFFLED),
    "stems": (FRAME.assign(id=[name[:-4] for name in IDS]), SHUFFLED),
    "ids in other letters": (FRAME.assign(specimen=[x[:-4].upper() for x in IDS]), SHUFFLED),
    "texts that repeat": (FRAME.assign(text=["a b", "c"] * 30), TRUTH.assign(id=["a b", "c"] * 30)),
    "file names before counters": (
        FRAME.assign(id=range(60), file=IDS),
        SHUFFLED.rename(columns={"id": "file"}).assign(id=range(60)),
    ),
    "ids before counters": (
        FRAME.assign(index=range(60), image_id=range(500, 560)),
        BY_NUMBER.assign(index=range(60)),
    ),
    "a counter and its numbers": (FRAME.assign(id=range(60)), SHUFFLED.assign(id=SHUFFLED.index)),
    "numbers of another order": (FRAME, pd.DataFrame({"target": 5 - LABELS, "name": NAMES})),
}

MARKS = np.random.default_rng(0).random((60, 6)) < 0.25
MARKS[np.arange(60), LABELS] = True
SETS = [np.array(CLASSES)[row].tolist() for row in MARKS]
ARFF = "@relation x\n@attribute a numeric\n@attribute class hierarchical root/owl\n@data\n"
SET_FILES = {
    "a column of lists": ("y.csv", with_ids(labels=list(map("; ".join, SETS)))),
    "a frame of lists": ("y.csv", with_ids(labels=SETS)),
    "one column": ("y.csv", lines(["labels", *map("; ".join, SETS)])),
    "lines": ("y.txt", lines(map(",".join, SETS))),
    "JSON": ("y.json", SETS),
    "JSON by id": ("y.json", dict(zip(IDS, SETS, strict=True))),
    "Parquet": ("y.parquet", pd.DataFrame({"tags": SETS})),
    "ARFF": ("y.arff", ARFF + lines(f"1,'{'@'.join(row)}'" for row in SETS)),
    "numbers": ("y.csv", with_ids(labels=[np.flatnonzero(row).tolist() for row in MARKS])),
    "multi-hot": ("y.npy", MARKS.astype(np.float32)),
    "dummies": ("y.csv", csv(pd.DataFrame(MARKS, columns=CLASSES).iloc[:, ::-1])),
    "savetxt": ("y.csv", lines(",".join(map(str, row * 1)) for row in MARKS)),
}

UNAIDED = {
    **{
        f"scores: {k}": ({name: x, **NAMED}, flags, right(6))
        for k, (name, x, flags) in SCORES.items()
    },
    **{
        f"labels: {k}": ({"p.npy": LOGITS, name: x}, LISTED, right(6))
        for k, (name, x) in LABEL_FILES.items()
    },
    **{
        f"rankings: {k}": ({name: x, "y.csv": csv(TRUTH)}, LISTED, right(5))
        for k, (name, x) in RANKINGS.items()
    },
    **{f"answers: {k}": (files, flags, right(1)) for k, (files, flags) in ANSWERS.items()},
    **{
        f"pairs: {k}": ({"p.csv": csv(a), "y.csv": csv(b)}, "", right(6))
        for k, (a, b) in PAIRS.items()
    },
    **{
        f"sets: {k}": ({"p.npy": LOGITS, name: x}, LISTED, right(6, SETS))
        for k, (name, x) in SET_FILES.items()
    },
    "scores and labels in one table": ({"p.csv": csv(WITH_IDS.assign(label=LABELS))}, "", right(6)),
    "scores and labels in one archive": (
        {"p.npz": {"logits": LOGITS, "labels": LABELS, "classes": CLASSES}},
        "",
        right(6),
    ),
    "sorted scores and their indices": (
        {"p.npz": {"scores": np.sort(PROBS)[:, ::-1], "indices": ARGSORT}, **NAMED},
        LISTED,
        right(6),
    ),
    "a pipeline's scores for all classes": (
        {
            "p.json": [
                [{"label": x, "score": row[x]} for x in SORTED] for _, row in FRAME.iterrows()
            ],
            **NAMED,
        },
        LISTED,
        right(6),
    ),
    "no answer at the lowest level": (
        {"p.csv": "group,species\nbird,owl\nbird,NA\nNA,NA\n", "y.txt": "cod\ncrow\noak\n"},
        "--no-answer NA",
        [(["cod"], ["owl"]), (["crow"], ["bird"]), (["oak"], ["root"])],
    ),
    "QIIME's empty ranks": (
        {"p.tsv": "id\tTaxon\na\tbird; owl\nb\tbird; s__\nc\tbird;__", "y.txt": "cod\ncrow\noak"},
        "",
        [(["cod"], ["owl"]), (["crow"], ["bird"]), (["oak"], ["bird"])],
    ),
    "a ranking that equals pandas' header": (
        {"p.csv": "0,1,2\n0,1,2\n2,1,0\n", "y.txt": "cod\nowl\n"},
        LISTED,
        [(["cod"], list(CLASSES[:3])), (["owl"], list(CLASSES[2::-1]))],
    ),
    "named ranks": (
        {"p.csv": headed(*"edcba"), **NAMED},
        "--prediction-column e,d,c,b,a",
        right(5),
    ),
    "a perfect model": (
        {"p.csv": "label,prediction\nowl,0\ncod,2\n"},
        LISTED,
        [(["cod"], ["cod"]), (["owl"], ["owl"])],
    ),
    "no answer": (
        {"p.txt": "Unassigned\nbird\nUNASSIGNED\nn/a\n", "y.txt": "cod\ncrow\noak\nowl\n"},
        "--no-answer unassigned --no-answer n/a",
        [(["cod"], ["root"]), (["crow"], ["bird"]), (["oak"], ["root"]), (["owl"], ["root"])],
    ),
    "no label": (
        {"p.txt": "cod\noak\nowl\nowl\n", "y.csv": 'label\n""\n-1\n-100\nbird\n'},
        "",
        [([], ["cod"]), ([], ["oak"]), ([], ["owl"]), (["bird"], ["owl"])],
    ),
    "a name that only one of the model's classes has": (
        {
            "p.csv": "crow,cod,bird > other\n.1,.2,.7\n",
            "y.txt": "other",
            "x.csv": "group,class\nbird,crow\nbird,other\nfish,cod\nfish,other",
        },
        "--hierarchy x.csv",
        [(["other (bird)"], ["other (bird)", "cod", "crow"])],
    ),
}

ODD = ["file", "label", "target", "id", "NA", "nan", "no", "007", "=1+1", "a, b"]
for first, name in enumerate(ODD):
    rolled = ODD[first:] + ODD[:first]
    UNAIDED[f"a class called {name}"] = (
        {
            "p.csv": csv(pd.DataFrame(np.eye(10) * 0.9 + 0.01, columns=rolled)),
            "y.txt": lines(rolled),
            "odd.csv": csv(pd.DataFrame({"parent": ["x", "y"] * 5, "child": ODD})),
        },
        "--hierarchy odd.csv",
        sorted(([x], [x, *(other for other in rolled if other != x)]) for x in ODD),
    )


@pytest.mark.parametrize("name", UNAIDED)
def test_a_file_is_read_unaided(name):
    files, flags, expected = UNAIDED[name]
    assert read(files, flags) == expected


DIGITS = ["0", "1", "5", "2", "3", "4"]
OTHER_FILES = [f"f{row}.png" for row in range(60)]
AMBIGUOUS = {
    "all ranks": ({"p.npy": ARGSORT, **NAMED}, LISTED, "--prediction-format ranking", right(6)),
    "the rank of each class": (
        {"p.npy": np.argsort(np.argsort(LOGITS)), **NAMED},
        LISTED,
        "--prediction-format scores",
        right(6),
    ),
    "two arrays": (
        {"p.npz": {"a": -LOGITS, "b": PROBS}, **NAMED},
        LISTED,
        "--prediction-column b",
        right(6),
    ),
    "two models": (
        {"p.csv": with_ids(pred_1=NAMES, pred_2=BEST), **NAMED},
        "",
        "--prediction-column pred_2",
        right(1),
    ),
    "a label beside an output": (
        {"p.csv": csv(TRUTH.assign(output=BEST)), **NAMED},
        "",
        "--prediction-column output",
        right(1),
    ),
    "numbers beside an output": (
        {"p.csv": with_ids(label=LABELS, output=ARGSORT[:, 0]), **NAMED},
        LISTED,
        "--prediction-column output",
        right(1),
    ),
    "features beside predictions": (
        {"p.csv": csv(pd.DataFrame(-LOGITS).add_prefix("x").assign(y_pred=BEST)), **NAMED},
        LISTED,
        "--prediction-format labels --prediction-column y_pred",
        right(1),
    ),
    "numbers beside unknown names": (
        {"p.csv": csv(FRAME), "y.csv": with_ids(code=LABELS, finding="emu")},
        "",
        "--label-column code",
        right(6),
    ),
    "two opinions": (
        {"p.csv": csv(FRAME), "y.npz": {"a": NAMES, "b": BEST}},
        "",
        "--label-column a",
        right(6),
    ),
    "groups that do not hold the names": (
        {"p.csv": csv(FRAME), "y.csv": with_ids(category="bird", name=NAMES)},
        "",
        "--label-column name",
        right(6),
    ),
    "numbers against the list": (
        {"p.npy": LOGITS, "y.csv": with_ids(target=5 - LABELS, name=NAMES)},
        LISTED,
        "--label-column name",
        right(6),
    ),
    "pandas' headers": (
        {"p.csv": csv(pd.Series(ARGSORT[:, 0])), "y.csv": csv(pd.Series(LABELS))},
        LISTED,
        "--headers both",
        right(1),
    ),
    "a first label 0": (
        {"p.txt": "0\n1", "y.txt": "0\n2"},
        LISTED,
        "--headers none",
        [(["cod"], ["oak"]), (["owl"], ["owl"])],
    ),
    "ids or the best class": (
        {"p.csv": "2,3\n1,2\n0,4\n", "y.csv": "id,label\n0,4\n1,2\n2,3\n"},
        LISTED,
        "--prediction-format labels --prediction-column 'column 2'",
        [([name], [name]) for name in ("cod", "crow", "sea bass")],
    ),
    "two columns of ids": (
        {
            "p.csv": csv(WITH_IDS.assign(file=OTHER_FILES)),
            "y.csv": csv(TRUTH.assign(file=OTHER_FILES[::-1])),
        },
        "",
        "--pair-by id",
        right(6),
    ),
    "shuffled row numbers": (
        {"p.csv": FRAME.iloc[SHUFFLED.index].to_csv(), **NAMED},
        "",
        "--pair-by 'column 1,position'",
        right(6),
    ),
    "a shuffled index": (
        {"p.csv": FRAME.to_csv(), "y.csv": SHUFFLED["label"].to_csv()},
        "",
        "--pair-by 'position,column 1'",
        right(6),
    ),
    "rows shuffled alike": (
        {"p.npz": {"logits": LOGITS, "indices": np.arange(60)[::-1]}, **NAMED},
        LISTED,
        "--pair-by position",
        right(6),
    ),
    "cosines": ({"p.npy": 0.2 + LOGITS / 50, **NAMED}, LISTED, "--scores similarities", right(6)),
    "negative cosines": (
        {"p.npy": LOGITS / 10, **NAMED},
        LISTED,
        "--scores similarities",
        right(6),
    ),
    "a softmax without its background": (
        {"p.npy": PROBS * 0.9, **NAMED},
        LISTED,
        "--scores softmax",
        right(6),
    ),
    "numbers that are names too": (
        {
            "p.npy": ARGSORT[:, 0],
            "y.npy": LABELS,
            "order.txt": lines(DIGITS),
            "digits.csv": lines(["parent,child", *(f"n{i % 2},{x}" for i, x in enumerate(DIGITS))]),
        },
        "--hierarchy digits.csv --classes order.txt",
        "--labels-are columns",
        sorted(([DIGITS[a]], [DIGITS[b]]) for a, b in zip(LABELS, ARGSORT[:, 0], strict=True)),
    ),
}


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_an_ambiguous_file_is_refused_with_flags_that_work(name):
    files, flags, choice, expected = AMBIGUOUS[name]
    with pytest.raises(InputError) as refusal:
        read(files, flags)
    assert choice in offered(refusal.value)
    assert read(files, f"{flags} {choice}") == expected
