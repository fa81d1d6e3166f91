"""How many of the first rows of `hierjax review` are labels that were flipped on purpose.

python -m benchmarks.review DATA [--parts clinc150 birds] [--flips random sibling] [--seeds 3]

DATA holds clinc150/ and birds/, as `benchmarks.clinc150` and `benchmarks.birds` take them. Of the
training labels, 5% are replaced by another class: any other, or one with the same parent. As many
rows of the table are read as labels were replaced. The test splits are not used.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas

from benchmarks.harness import describe_machine
from hierjax import Hierarchy, load_hierarchy
from hierjax.cli import main as hierjax
from hierjax.training import load_config, train

SHARE = 0.05


def flip(labels: list[str], hierarchy: Hierarchy, kind: str, seed: int) -> np.ndarray:
    """The labels, with `SHARE` of them replaced."""
    rng, ids = np.random.default_rng(seed), np.array([*map(hierarchy.index, labels)])
    left = round(SHARE * len(ids))
    for row in rng.permutation(len(ids)):
        top = hierarchy.parents(ids[row])[0] if kind == "sibling" else hierarchy.root
        if left and len(others := np.setdiff1d(hierarchy.classes_under(top), ids[row])):
            ids[row], left = rng.choice(others), left - 1
    return np.array(hierarchy.classes)[ids]


def clinc150(source: Path, target: Path, kind: str, seed: int) -> tuple[list[str], dict[str, str]]:
    """Writes the data. Gives a config and its flags, and each flipped input's true label."""
    taxonomy, table = source / "domains.json", pandas.read_csv(source / "train.csv")
    true = table["intent"].tolist()
    table["intent"] = given = flip(true, load_hierarchy(taxonomy), kind, seed)
    table.to_csv(target / "train.csv", index=False)
    flipped = {f"{target}/train.csv:{row + 2}": true[row] for row in np.flatnonzero(given != true)}
    return ["text", f"--config.hierarchy.source={taxonomy}"], flipped


def birds(source: Path, target: Path, kind: str, seed: int) -> tuple[list[str], dict[str, str]]:
    taxonomy, photos, flipped = source / "taxonomy.csv", sorted(source.glob("train/*/*")), {}
    given = flip([photo.parent.name for photo in photos], load_hierarchy(taxonomy), kind, seed)
    for number, (photo, label) in enumerate(zip(photos, given, strict=True)):
        (target / label).mkdir(exist_ok=True)
        copy = shutil.copy(photo, target / label / f"{number}{photo.suffix}")
        if label != photo.parent.name:
            flipped[str(copy)] = photo.parent.name
    return ["image_folder:dinov2", f"--config.hierarchy.source={taxonomy}"], flipped


PARTS = {part.__name__: part for part in (clinc150, birds)}


def measure(name: str, data: Path, folder: Path, kind: str, seed: int) -> tuple[float, float]:
    """The share of flipped labels in the first rows, and of true ones in their suggestions."""
    (folder / "data").mkdir()
    flags, flipped = PARTS[name](data / name, folder / "data", kind, seed)
    # A review does not use the run's own weights, so one step is enough.
    flags += [f"--config.data.path={folder}/data", "--config.steps=1"]
    train(load_config(flags[0], flags[1:]), folder / "run", report=False)
    assert not hierjax(["review", f"--workdir={folder}/run", f"--output={folder}/review.csv"])
    top = pandas.read_csv(folder / "review.csv").head(len(flipped))
    hits = top[top["input"].isin(flipped)]
    return len(hits) / len(flipped), (hits["input"].map(flipped) == hits["suggestion"]).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    kinds = ["random", "sibling"]
    parser.add_argument("--flips", nargs="+", choices=kinds, default=kinds)
    parser.add_argument("--seeds", type=int, default=3)
    args, lines = parser.parse_args(), []
    for name in args.parts:
        for kind in args.flips:
            shares = []
            for seed in range(args.seeds):
                with tempfile.TemporaryDirectory() as folder:
                    shares.append(measure(name, args.data.resolve(), Path(folder), kind, seed))
            cells = (
                f"{x.mean():.1f} ({x.min():.1f} to {x.max():.1f})" for x in 100 * np.array(shares).T
            )
            lines.append(f"| {name} | {kind} | {' | '.join(cells)} |")
    header = "| Data | Flipped to | Flipped, % | Suggestion is right, % |\n|---|---|--:|--:|"
    print(describe_machine(), "", header, *lines, sep="\n")


if __name__ == "__main__":
    main()
