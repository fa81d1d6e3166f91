"""Numbers and names as the text that a report prints."""

import math
from collections.abc import Iterable

from hierjax.evaluation.bootstrap import Interval
from hierjax.evaluation.registry import Metric
from hierjax.hierarchy import Hierarchy

ABSENT = "-"


def format_number(value: float | None, spec: str) -> str:
    return ABSENT if value is None or math.isnan(value) else format(value, spec)


def format_value(metric: Metric, value: float | None, *, sign: str = "") -> str:
    """A value as papers print it: fractions in percent, distances and losses as they are."""
    unit = metric.unit
    return format_number(None if value is None else unit.scale * value, sign + unit.spec)


def format_interval(metric: Metric, interval: Interval, *, sign: str = "") -> str:
    low, high = (format_value(metric, end, sign=sign) for end in interval)
    return ABSENT if low == ABSENT else f"[{low}, {high}]"


def percent(fraction: float) -> str:
    """In whole percent, for lists of many classes."""
    return format_number(100 * fraction, ".0f")


def heading(metric: Metric) -> str:
    """The metric's label, with a percent sign if that is how it is printed."""
    return f"{metric.label} %" if metric.unit.symbol == "%" else metric.label or metric.name


def capitalised(text: str) -> str:
    """With a capital first letter. Unlike `str.capitalize`, it leaves the others alone."""
    return text[:1].upper() + text[1:]


def level_name(hierarchies: Iterable[Hierarchy], level: int) -> str:
    """What all the hierarchies that have this level call it, or ""."""
    names = {x.level_names[level] for x in hierarchies if 0 <= level < len(x.levels)}
    return names.pop() if len(names) == 1 else ""


def count_of(number: int, noun: str) -> str:
    """As in "1 level" and "10,000 classes"."""
    return f"{number:,} {noun}" + ("" if number == 1 else "es" if noun.endswith("s") else "s")
