"""Where a classifier's mistakes fall: between which classes, and between which groups."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageOps

from hierjax.checks import as_numpy
from hierjax.evaluation.results import Results
from hierjax.hierarchy import Hierarchy

MAX_GROUPS = 36
"""The most groups that a confusion matrix can label legibly."""
PICTURES_PER_CONFUSION = 4

_THUMBNAIL_SIZE = (96, 96)
_TEXTS_PER_CONFUSION, _QUOTED_CHARACTERS = 3, 200


class ConfusedPair(NamedTuple):
    """A class that was taken for another. `rows` are its examples, the most confident first."""

    label: int
    predicted: int
    distance: int
    rows: np.ndarray


def wrong_answers(results: Results) -> np.ndarray:
    """Whether each example's answer is wrong. One that is true but vague is not."""
    holds = results.arrays.get("holds_label", np.False_)
    return (results.arrays["top1_error"] == 1) & ~holds


def costliest_confusions(results: Results, *, count: int = 10) -> list[ConfusedPair]:
    """The pairs of true and predicted class whose mistakes add up to the greatest distance."""
    arrays = results.arrays
    rows = np.flatnonzero(wrong_answers(results))
    if "confidence" in arrays:
        rows = rows[np.argsort(-arrays["confidence"][rows], kind="stable")]
    nodes = results.hierarchy.num_nodes
    codes = arrays["labels"][rows].astype(np.int64) * nodes + arrays["predicted"][rows]
    pairs, pair_of = np.unique(codes, return_inverse=True)
    costs = np.bincount(pair_of, weights=arrays["distance@1"][rows])
    confusions = []
    for pair in np.argsort(-costs, kind="stable")[:count]:
        examples = rows[pair_of == pair]
        distance = int(arrays["distance@1"][examples[0]])
        confusions.append(ConfusedPair(*divmod(int(pairs[pair]), nodes), distance, examples))
    return confusions


def add_pictures(results: Results, image_of: Callable[..., ArrayLike]) -> None:
    """Keeps thumbnails of the costliest confusions' most confident examples, for the report."""
    rows = [row for x in costliest_confusions(results) for row in x.rows[:PICTURES_PER_CONFUSION]]
    pictures = []
    for index in results.arrays.get("ids", results.arrays["indices"])[rows].tolist():
        pixels = as_numpy(image_of(index))
        picture = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
        pictures.append(ImageOps.fit(picture.convert("RGB"), _THUMBNAIL_SIZE))
    if rows:
        results.arrays |= {"thumbnail_rows": np.array(rows), "thumbnails": np.array(pictures)}


def add_texts(results: Results, texts: Sequence[str]) -> None:
    """Keeps the start of the costliest confusions' most confident texts, for the report."""
    rows = [row for x in costliest_confusions(results) for row in x.rows[:_TEXTS_PER_CONFUSION]]
    whole = (" ".join(texts[index].split()) for index in results.arrays["indices"][rows])
    quoted = [x if len(x) <= _QUOTED_CHARACTERS else f"{x[:_QUOTED_CHARACTERS]}…" for x in whole]
    if rows:
        results.arrays |= {"thumbnail_rows": np.array(rows), "thumbnail_texts": np.array(quoted)}


def readable_level(hierarchy: Hierarchy) -> int:
    """The finest level that fits a confusion matrix whole, unless that one is very coarse."""
    sizes = [len(level) for level in hierarchy.levels]
    fitting = next((i for i, size in enumerate(sizes) if size <= MAX_GROUPS), len(sizes) - 1)
    return fitting - 1 if fitting > 0 and sizes[fitting] < 5 else fitting


def group_confusion(results: Results, level: int) -> tuple[np.ndarray, np.ndarray]:
    """The groups shown, in tree order, and their counts [true, predicted].

    Of a level with more than `MAX_GROUPS` groups, those with the most mistakes are shown. The
    counts have one more column than there are groups, for predictions outside all of them.
    """
    hierarchy, groups = results.hierarchy, results.hierarchy.levels[level]
    true, predicted = (results.arrays[key][:, level] for key in ("true_group", "predicted_group"))
    true, predicted = true[true >= 0], predicted[true >= 0]
    mistakes = np.bincount(true[true != predicted], minlength=len(groups))
    examples = np.bincount(true, minlength=len(groups))
    shown = np.lexsort((-examples, -mistakes))[:MAX_GROUPS]

    first_class = np.full(len(groups), hierarchy.num_classes)
    np.minimum.at(first_class, groups.group_ids, np.argsort(hierarchy.tree_order)[groups.class_ids])
    shown = shown[np.argsort(first_class[shown], kind="stable")]

    # The extra entry is for a prediction of -1, which lies in no one group.
    index = np.full(len(groups) + 1, len(shown))
    index[shown] = np.arange(len(shown))
    counts = np.zeros((len(shown) + 1, len(shown) + 1), np.int64)
    np.add.at(counts, (index[true], index[predicted]), 1)
    return shown, counts[:-1]
