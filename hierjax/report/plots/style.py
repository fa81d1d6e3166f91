"""What the plots share: colours, a plain frame, and users' names drawn as they are written."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypedDict

from hierjax.io.text_files import printable

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

FONT_SIZE = 9
INK = "#333333"
# Paul Tol's bright scheme, which colour-blind readers can tell apart.
_COLOURS = ("#4477AA", "#AA3377", "#228833", "#CCBB44", "#66CCEE", "#EE6677", "#999999")
_MARKERS = "osD^vP*X"


class TextStyle(TypedDict):
    parse_math: bool
    usetex: bool


class LineStyle(TypedDict, total=False):
    color: str
    marker: str
    markersize: float
    linewidth: float


AS_WRITTEN: TextStyle = {"parse_math": False, "usetex": False}


def colour(run: int) -> str:
    return _COLOURS[run % len(_COLOURS)]


def line_style(run: int) -> LineStyle:
    """Markers differ too, for print in grey."""
    marker = _MARKERS[run % len(_MARKERS)]
    return {"color": colour(run), "marker": marker, "markersize": 4, "linewidth": 1.4}


def prepare(
    ax: Axes | None, xlabel: str, ylabel: str, size: tuple[float, float] = (4.4, 3.0)
) -> Axes:
    """The given axes or new ones, with labels and a light frame."""
    if ax is None:
        # Reports pass their own axes, and so never start one of pyplot's backends.
        import matplotlib.pyplot as plt

        _, ax = plt.subplots(figsize=size, layout="constrained")
    ax.set_xlabel(xlabel, fontsize=FONT_SIZE, **AS_WRITTEN)
    ax.set_ylabel(ylabel, fontsize=FONT_SIZE, **AS_WRITTEN)
    ax.tick_params(labelsize=FONT_SIZE - 1, length=3, color=INK)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[:].set_color(INK)
    ax.grid(axis="y", color="#E6E6E6", linewidth=0.7)
    ax.set_axisbelow(True)
    return ax


def shorten(name: str, length: int = 30) -> str:
    """Cuts from the middle, since long names and paths often differ only at one end."""
    name = printable(name)
    half = length // 2
    return name if len(name) <= length else f"{name[: half - 1]}…{name[-half:]}"


def add_legend(
    ax: Axes, handles: Sequence[Artist], names: Sequence[str], *, is_outside: bool = False
) -> None:
    """Names the runs, if there are several."""
    if len(names) < 2:
        return
    legend = ax.legend(handles, ["run"] * len(names), fontsize=FONT_SIZE - 1, edgecolor="none")
    if is_outside:
        legend.set(loc="upper left", bbox_to_anchor=(1, 1))
    # Matplotlib hides labels that start with an underscore, so they are filled in afterwards.
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=shorten(name), **AS_WRITTEN)


def label_ticks(axis: Axis, names: Sequence[str], **style: object) -> None:
    labels = [shorten(name) for name in names]
    axis.set_ticks(range(len(names)), labels, minor=False, **style, **AS_WRITTEN)


def grouped_bars(ax: Axes, heights: Mapping[str, Sequence[float]], *, first: int = 0) -> None:
    """One bar per run at each of the positions first, first + 1, ..."""
    width = 0.8 / len(heights)
    handles = []
    for run, values in enumerate(heights.values()):
        positions = [first + index - 0.4 + width * (run + 0.5) for index in range(len(values))]
        handles.append(ax.bar(positions, values, width * 0.94, color=colour(run))[0])
    add_legend(ax, handles, list(heights))
