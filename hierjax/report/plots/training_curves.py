"""Training curves."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from hierjax.errors import InputError, suggest
from hierjax.evaluation.registry import HEADLINE_METRICS
from hierjax.report.formatting import capitalised
from hierjax.report.named import Log
from hierjax.report.plots import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_POINTS = 500
_WORDS = {
    "train/loss": "Training loss",
    **{f"eval/{x.name}": f"Held-out {x.phrase}" for x in HEADLINE_METRICS if x.level is None},
}


def in_words(key: str) -> str:
    """A key of the log as a title.

    >>> in_words("train/box_loss"), in_words("eval/level1/AP")
    ('Box loss', 'Held-out AP at level 1')
    """
    words = re.sub(r"level(\d+)/(.*)", r"\2 at level \1", key.removeprefix("train/"))
    words = words.replace("eval/", "held-out ").replace("_", " ").replace("/", " ")
    return _WORDS.get(key, capitalised(words))


def plot_training(
    logs: Log | Mapping[str, Log], *, key: str = "train/loss", ax: Axes | None = None
) -> Axes:
    """A logged value against the step. A long log is averaged down to 500 points.

    Args:
        logs: The rows of one run's log, or of several by name.
        key: The value to draw, such as "eval/top1_error".
        ax: The axes to draw on, else new ones.
    """
    from matplotlib.ticker import EngFormatter, MaxNLocator

    named = logs if isinstance(logs, Mapping) else {"": logs}
    known = {name for log in named.values() for row in log for name in row}
    if key not in known:
        raise InputError(f"The log has no {key!r}.{suggest(key, known)}")
    ax = style.prepare(ax, "Step", style.shorten(in_words(key), 40))
    lines, names = [], []
    for run, (name, log) in enumerate(named.items()):
        # A resumed run may log a step again, and the later row stands.
        values = {row["step"]: row[key] for row in log if row.get(key) is not None}
        if values:
            parts = np.array_split(sorted(values.items()), min(len(values), _MAX_POINTS))
            look = style.line_style(run)
            if len(values) > 20:
                look["marker"] = ""
            steps, means = np.transpose([part.mean(axis=0) for part in parts])
            lines += ax.plot(steps, means, **look)
            names.append(name)
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    if ax.get_xlim()[1] >= 20_000:
        ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    style.add_legend(ax, lines, names)
    return ax
