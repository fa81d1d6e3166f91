"""Stores what a release wrote and what its manual offers, for the tests beside this file.

    git worktree add ../release 53394c6
    cp tests/release/{pin,examples}.py ../release/tests/release/
    cd ../release && python -m tests.release.pin 53394c6

It runs on that release's code, never on today's. Copy the two files that it writes back here.
"""

import argparse
import contextlib
import dataclasses
import importlib
import inspect
import json
import lzma
import os
import re
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

from tests.release import examples
from tests.release.examples import FOLDER, HERE, config_of, inputs_of

COMMANDS = {x: x for x in ("train", "sweep", "predict", "export", "show")} | {"eval": "evaluate"}
MODULES = ["", ".detection", ".training", ".estimators", ".evaluation", ".report", ".hcoc"]
MODULES += [".report.plots", ".config.variants"]
CONFIG_MODULES = ("classification", "detection", "table", "hcoc", "common")


def parameters_of(function):
    return [
        [p.name, p.kind.name, None if p.default is p.empty else _shown(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def _shown(default):
    return getattr(default, "__name__", None) or repr(default)


def flags_of(command):
    parser = argparse.ArgumentParser()
    importlib.import_module(f"hierjax.cli.{COMMANDS[command]}").add_arguments(parser)
    return {
        flag: list(action.choices or ())
        for action in parser._actions
        for flag in action.option_strings or [action.dest]
    }


def _words_of_code(*pages):
    text = "\n".join(page.read_text() for page in pages)
    return set(re.findall(r"\w+", " ".join(re.findall(r"```.*?```|`.*?`", text, re.DOTALL))))


def _describe(value, shown):
    if not inspect.isclass(value):
        return {"parameters": parameters_of(value)}
    own = (vars(kind) for kind in value.__mro__ if kind.__module__.startswith("hierjax"))
    members = sorted({name for names in own for name in names} & shown)
    is_constructed = not issubclass(value, Exception) and value.__name__ not in (
        "Hierarchy",
        "Level",
    )
    return {
        "parameters": parameters_of(value) if is_constructed else [],
        "attributes": members,
        "methods": {
            n: parameters_of(getattr(value, n))
            for n in members
            if inspect.isroutine(getattr(value, n)) and callable(getattr(value, n))
        },
    }


def interface():
    """The names on the API page with the members that the manual shows, flags and configs."""
    import hierjax
    from hierjax.training import load_config

    root = HERE.parents[1]
    listed = _words_of_code(root / "docs/api.md")
    shown = _words_of_code(root / "README.md", *root.glob("docs/*.md"))
    names = {}
    for module in (importlib.import_module(f"hierjax{name}") for name in MODULES):
        for name in sorted(listed & {*getattr(module, "__all__", vars(module))}):
            value = getattr(module, name)
            if callable(value) and (hasattr(module, "__all__") or inspect.isfunction(value)):
                names[f"{module.__name__}:{name}"] = _describe(value, shown)
    for module in (importlib.import_module(f"hierjax.config.{x}") for x in CONFIG_MODULES):
        for name in getattr(module, "__all__", vars(module)):
            value = getattr(module, name)
            is_here = (
                hasattr(module, "__all__") or getattr(value, "__module__", 0) == module.__name__
            )
            if dataclasses.is_dataclass(value) and is_here:
                names[f"{module.__name__}:{name}"] = _describe(value, set())
    configs = {}
    for name in sorted(file.stem for file in root.glob("configs/[!_]*.py")):
        if name in ("custom", "segmentation"):  # Examples to copy, whose parts are code.
            continue
        try:
            load_config(f"{name}:?")
        except hierjax.InputError as error:
            variants = re.findall(r"[\w.]*\w", re.search(r"It has (.*)", str(error))[1])
        configs[name] = settings_of(load_config(name))
        for variant in (f"{name}:{word}" for word in variants):
            with contextlib.suppress(hierjax.InputError):  # A word of the sentence.
                changed = settings_of(load_config(variant)).items()
                configs[variant] = {k: x for k, x in changed if configs[name].get(k) != x}
    return {"names": names, "flags": {x: flags_of(x) for x in COMMANDS}, "configs": configs}


def settings_of(config):
    from hierjax.config.stored import to_dict

    def flattened(section, prefix):
        for key, value in section.items():
            if isinstance(value, dict):
                yield from flattened(value, f"{prefix}{key}.")
            else:
                yield prefix + key, value

    return dict(flattened(to_dict(config), ""))


def _train_half(config, workdir):
    from hierjax.training import train, trainer

    read_metrics = trainer.Trainer._read_metrics

    def stop_at_step_6(self, *, leave):
        read_metrics(self, leave=leave)
        self._stopping |= self.step == 6

    stopping = mock.patch.object(trainer.Trainer, "_read_metrics", stop_at_step_6)
    with stopping, contextlib.suppress(KeyboardInterrupt):
        train(config, workdir)


def _write_data(folder):
    from tests.boxes import write_boxes
    from tests.photos import TAXONOMY, write_class_folders
    from tests.vectors import NAMES, write_vectors

    write_class_folders(folder / "photos" / "train", 40)
    (folder / "photos" / "taxonomy.csv").write_text(TAXONOMY)
    write_boxes(folder / "boxes", train=4, val=2)
    write_vectors(folder / "vectors.npz", np.resize(NAMES, 120))
    vectors = np.load(folder / "vectors.npz")
    np.savez(folder / "copies.npz", **{k: np.repeat(x, 2, axis=0) for k, x in vectors.items()})

    rng = np.random.default_rng(0)
    rows, ids = rng.normal(size=(120, 3)).round(3), np.arange(120) % 4
    rows[:, 0] += ids
    kinds = rng.choice(["red", "green"], 120)
    tables = {
        "table": ("a,b,c", [f"k{k}" for k in ids]),
        "table_rows": (
            "a,b,c,colour",
            [f"{x},{y}" for x, y in zip(kinds, NAMES[ids], strict=True)],
        ),
        "table_of_lists_rows": ("a,b,c", [f"{NAMES[k]};{NAMES[2 + k // 3]}" for k in ids]),
    }
    for name, (header, ends) in tables.items():
        lines = [f"{a},{b},{c},{end}\n" for (a, b, c), end in zip(rows, ends, strict=True)]
        (folder / f"{name}.csv").write_text(f"{header},label\n" + "".join(lines))
    return rows, NAMES[ids]


def write_examples(folder, release):
    import hierjax as hj
    from hierjax.cli import main
    from hierjax.estimators import HierarchicalClassifier
    from hierjax.hcoc import HCOCClassifier
    from hierjax.training import load_run, train

    rows, labels = _write_data(folder)
    answers = {}
    for name in [*examples.STEPPED[release], *examples.FITTED[release], "copies"]:
        train(config_of(name, folder), folder / name, report=name == "table")
        if name in examples.STEPPED[release]:
            _train_half(config_of(name, folder), folder / f"{name}-half")
        run = load_run(folder / name, config_of(name, folder))
        found = run.predict(inputs_of(name, folder), threshold=0.0)
        answers[name] = [[a.label, a.probability, a.node] for a in found[:5]]
    (folder / "answers.json").write_text(json.dumps(answers))

    small = {"hidden_layer_sizes": (8,), "steps": 40, "accuracy": 0.8, "random_state": 0}
    taxonomy = folder / "photos" / "taxonomy.csv"
    models = {
        "hcoc": HCOCClassifier(**small),
        "classifier": HierarchicalClassifier(taxonomy, **small),
    }
    for name, model in models.items():
        model.fit(rows, labels).save(folder / f"{name}-model")
        found = {"probs": model.predict_proba(rows), "nodes": model.predict(rows)}
        np.savez(folder / f"{name}-model.npz", rows=rows, **found)

    edges = [("a", "x"), ("a", "y"), ("b", "y"), ("b", "z"), ("top", "a"), ("top", "b")]
    hierarchy = hj.Hierarchy.from_edges(edges, classes=["z", "a", "x", "y"], cut="steps")
    hierarchy.save(folder / "hierarchy.json")
    np.save(folder / "scores.npy", np.random.default_rng(0).normal(size=(30, 4)).astype(np.float32))
    np.save(folder / "labels.npy", np.resize(hierarchy.classes, 30))
    assert main([*examples.eval_command(folder), f"--output={folder}/evaluation"]) == 0
    assert main(examples.sweep_command(folder)) == 0
    assert main(["export", f"--workdir={folder}/classifier", f"--output={folder}/export"]) == 0


def pin(release):
    parts = (
        f'"{part}":{{\n' + ",\n".join(f'"{k}":{json.dumps(x)}' for k, x in entries.items()) + "}"
        for part, entries in interface().items()
    )
    (HERE / f"{release}.json").write_text("{" + ",\n".join(parts) + "}\n")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_examples(folder, release)
        others = [*folder.rglob("commit_success.txt"), *folder.rglob("report.html")]
        for file in [*examples.files_with_paths(folder), *others]:
            file.write_text(file.read_text().replace(scratch, FOLDER))
        for board in list(folder.rglob("tensorboard")):  # Its file names hold the machine's.
            shutil.rmtree(board)
        with (
            lzma.open(HERE / f"{release}.tar.xz", "wb", preset=9) as file,
            tarfile.open(fileobj=file, mode="w") as archive,
        ):
            for name in sorted(os.listdir(folder)):
                archive.add(folder / name, name)


if __name__ == "__main__":
    pin(sys.argv[1])
