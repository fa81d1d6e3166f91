"""Progress as a bar in a terminal or a notebook, and as plain lines in a log file."""

import os
import sys
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tqdm

# In a notebook without widgets, the first import warns before it falls back to a text bar.
with warnings.catch_warnings(action="ignore", category=tqdm.TqdmWarning):
    from tqdm import auto

_SECONDS_BETWEEN_LINES = 10
_FILES_PER_TASK = 64


class _Lines(tqdm.tqdm):
    _due: float | None = None

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        seconds = self.format_dict["elapsed"]
        if msg is None and self.n > self.initial and seconds >= (self._due or 0):
            if self._due is not None:  # The first update includes compiling, so it is not shown.
                print(self, file=sys.stderr, flush=True)
            self._due = seconds + _SECONDS_BETWEEN_LINES
        return False

    def close(self) -> None:
        self.disable = True


class HiddenBar(tqdm.tqdm):
    """For the model hub, which would draw a bar even for a few small files that are cached."""

    def __init__(self, *args: object, **options: object) -> None:
        super().__init__(*args, **options | {"disable": True})


def progress(
    description: str, total: int, unit: str, *, is_aside: bool = False, **options: object
) -> tqdm.tqdm:
    """A `tqdm`. A job of under ten seconds leaves no line in a log file.

    With `is_aside`, the bar appears only after a second, and goes when it is done.
    """
    options |= {"desc": description, "total": total, "unit": unit}
    options |= {"leave": False, "delay": 1} if is_aside else {}
    if sys.stderr.isatty() or auto.notebook_tqdm is not tqdm.tqdm:
        return auto.tqdm(dynamic_ncols=True, **options)
    return _Lines(
        bar_format="{desc}: {n:,} of {total:,} {unit}s in {elapsed}, {remaining} left{postfix}",
        mininterval=_SECONDS_BETWEEN_LINES / 10,
        miniters=1,
        **options,
    )


def in_threads(compute: Callable[[range], np.ndarray], count: int, description: str) -> np.ndarray:
    """A row for each of `count` files. `compute` gives the rows for a range of them."""
    starts = range(0, count, _FILES_PER_TASK)
    parts, pool = [], ThreadPoolExecutor(2 * (os.cpu_count() or 1))
    try:
        with progress(description, count, "file", is_aside=True) as bar:
            for part in pool.map(compute, (range(count)[x : x + _FILES_PER_TASK] for x in starts)):
                parts.append(part)
                bar.update(len(part))
    finally:
        pool.shutdown(cancel_futures=True)
    return np.concatenate(parts)
