"""Embeddings of 24 classes in 6 families and 2 orders, where relatives lie near one another."""

import numpy as np

import hierjax as hj

WIDTH = 32
PATHS = [(f"order{k // 12}", f"family{k // 4}", f"class{k:02}") for k in range(24)]
WHOLE = hj.Hierarchy.from_paths(PATHS, classes="file")
NAMES = np.array(WHOLE.classes)
TAXONOMY = "order,family,species\n" + "".join(",".join(path) + "\n" for path in PATHS)


def draw_examples(labels, *, world=0, seed=0, noise=0.9):
    """An embedding of each class id. `world` draws the classes' means."""
    random = np.random.default_rng(world)
    means = sum(0.7 * random.normal(size=(len(x), WIDTH))[x.group_of] for x in WHOLE.levels)
    random = np.random.default_rng([world, seed])
    return random.normal(means[labels], noise).astype(np.float32)


def foreign_examples(count, seed=0):
    return np.random.default_rng([99, seed]).normal(0, 1.5, (count, WIDTH)).astype(np.float32)
