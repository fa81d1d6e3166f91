"""Counts the inputs on which an ONNX export and `hierjax predict` give the same node.

    python benchmarks/exports.py RUN INPUTS PYTHON [--accuracy 0.95 ...]

INPUTS is a folder of photos, or a CSV file with the column `text`. PYTHON is an interpreter with
only ONNX Runtime, NumPy, Pillow and tokenizers. Further flags go to both commands.
"""

import csv
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

BATCH_SIZE = 16


def read_rows(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def photos(folder, paths):
    from PIL import Image, ImageOps

    how = json.loads((folder / "preprocessing.json").read_text())

    def crop(path):
        with Image.open(path) as image:
            image.draft(None, tuple(how["draft_size"]))
            upright = ImageOps.exif_transpose(image).convert("RGB")
        return ImageOps.fit(upright, how["size"], Image.BICUBIC, bleed=(1 - how["crop"]) / 2)

    for start in range(0, len(paths), BATCH_SIZE):
        yield {"images": np.array([*map(crop, paths[start : start + BATCH_SIZE])])}


def texts(folder, strings):
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
    for start in range(0, len(strings), BATCH_SIZE):
        batch = tokenizer.encode_batch(strings[start : start + BATCH_SIZE])
        ids, mask = np.int64([x.ids for x in batch]), np.int64([x.attention_mask for x in batch])
        yield {"input_ids": ids, "attention_mask": mask}


def compare(folder, inputs):
    import onnxruntime

    expected, folder = read_rows(folder / "predicted.csv"), folder / "model"
    if inputs.is_dir():
        batches = photos(folder, [row["input"] for row in expected])
    else:
        batches = texts(folder, [row["text"] for row in read_rows(inputs)])
    model = onnxruntime.InferenceSession(folder / "model.onnx")
    outputs = zip(*(model.run(["node", "novelty"], batch) for batch in batches), strict=True)
    ids, novelty = map(np.concatenate, outputs)
    nodes = np.array((folder / "nodes.txt").read_text("utf-8").split("\n"))[ids]
    classes = len((folder / "classes.txt").read_text("utf-8").splitlines())
    print(f"Same node: {np.sum(nodes == [row['node'] for row in expected])} of {len(ids)}")
    print(f"Classes: {np.sum(ids < classes)}, groups: {np.sum(ids > classes)}, ", end="")
    print(f"the root: {np.sum(ids == classes)}")
    gap = np.abs(novelty - [float(row["novelty"]) for row in expected]).max()
    print(f"Largest difference in novelty: {gap:.1e}")
    print(f"model.onnx: {(folder / 'model.onnx').stat().st_size / 1e6:.0f} MB")


def main(run, inputs, python, *flags):
    from hierjax.cli import main as command

    with tempfile.TemporaryDirectory() as folder:
        common = [f"--workdir={run}", *flags]
        assert not command(["export", *common, "--format=onnx", f"--output={folder}/model"])
        assert not command(["predict", *common, f"--output={folder}/predicted.csv", inputs])
        subprocess.run([python, "-I", __file__, "--compare", folder, inputs], check=True)


if __name__ == "__main__":
    if sys.argv[1] == "--compare":
        compare(*map(Path, sys.argv[2:]))
    else:
        main(*sys.argv[1:])
