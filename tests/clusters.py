"""Embeddings of 24 classes in 6 families and 2 orders, where relatives lie near one another."""

import numpy as np

import hierjax as hj

WIDTH = 32
PATHS = [(f"order{k // 12}", f"family{k // 4}", f"class{k:02}") for k in range(24)]
WHOLE = hj.Hierarchy.from_paths(PATHS, classes="file")
NAMES = np.array(WHOLE.classes)
TAXONOMY = "order,family,species\n" + "".join(",".join(path) + "\n" for path in PATHS)


def _means(world):
    random = np.random.default_rng(world)
    return sum(0.7 * random.normal(size=(len(x), WIDTH))[x.group_of] for x in WHOLE.levels)


def draw_examples(labels, *, world=0, seed=0, noise=0.9):
    """An embedding of each class id. `world` draws the classes' means."""
    random = np.random.default_rng([world, seed, 1])
    return random.normal(_means(world)[labels], noise).astype(np.float32)


def foreign_examples(count, seed=0):
    """As far from the centre as the examples of world 0, in directions in which no class lies."""
    centre = _means(0).mean(0)
    unused = np.linalg.svd(_means(0) - centre)[2][len(PATHS) :]
    return (centre + np.random.default_rng(seed).normal(0, 2.5, (count, 8)) @ unused).astype("f")
