"""The stored examples of each release, and the calls by which its users made them."""

import tarfile
from pathlib import Path

import numpy as np

from hierjax.training import load_config
from tests.boxes import tiny_config
from tests.photos import tiny_classifier

HERE = Path(__file__).parent
FOLDER = "$FOLDER"  # Stands for wherever the examples are unpacked.
CLASSIFIERS = {
    "classifier": ["optimizer.name=adamw", "optimizer.schedule=cosine", "optimizer.warmup_steps=3"],
    "focal": ["loss.name=focal", "optimizer.name=amsgrad", "optimizer.weight_decay=0.1"],
    "conditional": ["loss.name=conditional", "optimizer.clip_norm=1", "accumulation=2"],
    "frozen": ["model.backbone=resnet18", "model.frozen=True", "data.image_size=32"],
}
DETECTORS = ("retinanet", "faster_rcnn")
# Each of these is stored finished, and as NAME-half stopped half way.
STEPPED = {
    "a0b402e": (*CLASSIFIERS, *DETECTORS),
    "53394c6": ("classifier", "retinanet", "embeddings", "own_parts", "multilabel"),
}
FITTED = {"a0b402e": ("hcoc",), "53394c6": ("hcoc", "table", "table_of_lists")}
LEVEL_WEIGHTS = [0.6, 0.4]


def flags(*settings):
    return [f"--config.{setting}" for setting in settings]


def own_loss(logits, labels, hierarchy):
    import hierjax as hj

    return hj.multilevel_cross_entropy(logits, labels, hierarchy, LEVEL_WEIGHTS)


def head_flags(folder):
    files = f"data.path={folder}/vectors.npz", f"hierarchy.source={folder}/photos/taxonomy.csv"
    return flags(*files, "steps=12", "batch_size=8", "log_every=2", "keep_checkpoints=1")


def config_of(name, folder):
    """The config of a stored run."""
    from hierjax.config.parsing import override

    taxonomy = f"hierarchy.source={folder}/photos/taxonomy.csv"
    if name == "hcoc":
        small = "model.hidden_layer_sizes=8", "model.steps=40", "model.max_depth=-1"
        return load_config("hcoc", flags(*small, f"data.path={folder}/table.csv"))
    if name.startswith("table"):
        small = "model.steps=40", "model.weight_decay=0.1", "model.noise=0"
        return load_config(
            "table:linear", flags(*small, taxonomy, f"data.path={folder}/{name}_rows.csv")
        )
    if name in DETECTORS:
        small = ["steps=12", "log_every=2", "keep_checkpoints=1", "model.regions.width=8"]
        small += ["model.widths=4,8,8", "model.pyramid_width=8", "inference.score_threshold=0"]
        return tiny_config(name, folder / "boxes", *flags(*small))
    if name in CLASSIFIERS:
        config = tiny_classifier(folder / "photos", keep_checkpoints=1)
        config.optimizer.learning_rate = 0.01
        override(config, flags(*CLASSIFIERS[name]))
        return config
    config = load_config("embeddings", head_flags(folder))
    if name == "copies":  # Every vector is there twice, so this hold-out leaks.
        config.data.path = f"{folder}/copies.npz"
    elif name == "own_parts":
        config.loss = own_loss
    elif name == "multilabel":
        arrays = np.load(folder / "vectors.npz")
        rows = [(x, [str(y)]) for x, y in zip(arrays["features"], arrays["labels"], strict=True)]
        config.data, config.loss.name = (lambda: (rows[:100], rows[100:])), "multilabel"
    return config


def inputs_of(name, folder):
    if name in DETECTORS:
        return folder / "boxes/val/4.png"
    if name in CLASSIFIERS:
        return folder / "photos/train/oak"
    if name == "hcoc" or name.startswith("table"):
        return folder / ("table.csv" if name == "hcoc" else f"{name}_rows.csv")
    return np.load(folder / "vectors.npz")["features"][:5]


def eval_command(folder):
    files = {"predictions": "scores.npy", "labels": "labels.npy", "hierarchy": "hierarchy.json"}
    return ["eval", "--classes=file", *(f"--{flag}={folder / x}" for flag, x in files.items())]


def sweep_command(folder):
    rows = "--variants=flat,leaf_focused", "--seeds=1", f"--workdir={folder}/sweep"
    return ["sweep", "--config=embeddings", *rows, *head_flags(folder)]


def files_with_paths(folder):
    return [*folder.rglob("run.json"), *folder.rglob("results.json")]


def unpack(release, folder):
    with tarfile.open(HERE / f"{release}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    for file in files_with_paths(folder):
        file.write_text(file.read_text().replace(FOLDER, str(folder)))
    return folder
