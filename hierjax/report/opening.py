"""The few plain sentences that a report opens with."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from hierjax.calibration import examples_needed, why_only_the_root
from hierjax.evaluation import nodes
from hierjax.evaluation.bootstrap import (
    Comparison,
    design_effect,
    interval_of,
    interval_of_mean,
    interval_of_ratio,
    interval_of_share,
)
from hierjax.evaluation.confusions import wrong_answers
from hierjax.evaluation.guarantee import Sample
from hierjax.evaluation.results import Results
from hierjax.hierarchy import Hierarchy
from hierjax.report.blocks import Sentences
from hierjax.report.cells import count_of, level_name
from hierjax.report.differences import comparisons_of
from hierjax.report.named import Named, num_levels
from hierjax.report.tables import TIDE_ERRORS

_MAX_DESCRIBED = 3
_COMPARED = {
    "top1_error": "the error",
    "mistake_severity": "the severity of mistakes",
    "level0/AP": "AP",
    "level0/mIoU": "mIoU",
    "auprc": "AU(PRC)",
}


def opening(named: Named) -> list[Sentences]:
    """How each result differs from the first, and how good each is. Of many, only the first."""
    first, baseline = next(iter(named.items()))
    changes = [
        Sentences(f"{name} against {first}", list(_changes(comparison, baseline.hierarchy)))
        for name, comparison in comparisons_of(named).items()
    ]
    described = named if len(named) <= _MAX_DESCRIBED else {first: baseline}
    own = [Sentences(name * (len(named) > 1), sentences_of(x)) for name, x in described.items()]
    return [block for block in own + changes if block.sentences]


def sentences_of(results: Results) -> list[str]:
    tell = {"detection": _detector, "multilabel": _multilabel, "segmentation": _segmentation}
    return [*tell.get(results.kind, _classifier)(results)]


def _classifier(results: Results) -> Iterator[str]:
    arrays, metrics = results.arrays, results.metrics
    count = int(np.sum(arrays["labels"] < results.hierarchy.num_classes))
    if not count:
        return
    examples, (level, at_level) = count_of(count, "example"), _telling_level(results)
    if metrics.get("answers/vague", 0) > 0:
        yield f"Of its answers for {examples}, {_three_kinds(results, 'answers/')}."
    else:
        right = f"It gets {_share(results, 'level0/accuracy')} of {examples} right"
        upper = f", and {_share(results, f'level{level}/accuracy')} {at_level}" if level else ""
        yield f"{right}{upper}."
    distances, top = arrays["distance@1"][wrong_answers(results)], num_levels(results)
    if level and len(distances):
        values = np.where(wrong_answers(results), arrays["distance@1"], np.nan)
        interval = interval_of_mean(values, design_effect(results, values))
        mean = _with_interval(distances.mean(), interval, scale=1, unit="")
        yield (
            f"A mistake is on average {mean} levels from the truth, of at most {top}. "
            f"Of the mistakes, {np.mean(distances <= level):.0%} are still right {at_level}, and "
            f"{np.mean(distances == top):.0%} are as far off as can be."
        )
    yield from _costliest_branch(results, "examples")
    yield from _guarantee(results)


def _guarantee(results: Results) -> Iterator[str]:
    if (accuracy := results.details.get("accuracy")) is None:
        return
    share, sample = f"{100 * accuracy:g}%", Sample.of(results)
    if not sample.size:
        yield "No accuracy can be guaranteed from examples that were trained on."
    elif "guarantee/accuracy" not in results.metrics:
        needed = examples_needed(accuracy)
        kind = "" if sample.size == len(sample.counted) else "unrelated "
        yield (
            f"What it would cost to be right {share} of the time takes at least {2 * needed:,} "
            f"{kind}examples to tell: {needed:,} to set the threshold, and as many to score it."
        )
    elif results.metrics["guarantee/threshold"] == 1:
        yield why_only_the_root(sample.size, accuracy, sample.unseen)
    else:
        text = (
            f"To be right {share} of the time, it must be vague when unsure. Of its answers then, "
            f"{_three_kinds(results, 'guarantee/')}. The vaguest is the root, which says nothing: "
            f"it answers that for {_share(results, 'guarantee/root')} of the examples"
        )
        flat = f", and without the hierarchy would for {_share(results, 'guarantee/flat/root')}"
        yield f"{text}{flat * (num_levels(results) > 1)}."


def _three_kinds(results: Results, prefix: str) -> str:
    exact = "exact" if f"{prefix}exact" in results.metrics else "right"
    shares = (_share(results, prefix + kind) for kind in (exact, "vague", "wrong"))
    return "{} are exact, {} true but vague and {} wrong".format(*shares)


def _detector(results: Results) -> Iterator[str]:
    arrays, (level, at_level) = results.arrays, _telling_level(results)
    if math.isnan(results.metrics["level0/AP"]):
        return
    upper = f" With classes merged {at_level}, AP is {_share(results, f'level{level}/AP')}."
    yield (
        f"Its average precision (AP) is {_share(results, 'level0/AP')}, and "
        f"{_share(results, 'level0/AP50')} if a box need only overlap by half.{upper * bool(level)}"
    )
    if math.isnan(interval_of(results, "level0/AP")[0]):
        yield "There are too many detections or classes to resample for an interval of AP."
    if "boxes/labels" in arrays:
        labels, answers = arrays["boxes/labels"], arrays["boxes/predicted"]
        kinds = labels == answers, (labels != answers) & (answers >= 0), answers < 0
        found, confused, missed = (_share_of_objects(results, rows, labels >= 0) for rows in kinds)
        yield (
            f"Allowed as many boxes as there are objects, {np.sum(labels >= 0):,}, it finds "
            f"{found} of them, gives {confused} a wrong class and misses {missed}."
        )
    costs = {name: results.metrics[f"level0/tide/{key}"] for key, name in TIDE_ERRORS.items()}
    if costs[worst := max(costs, key=costs.__getitem__)] >= 0.0005:
        yield f"{worst} cost most: {100 * costs[worst]:.1f} points of AP at half overlap."
    yield from _costliest_branch(results, "objects")


def _share_of_objects(results: Results, rows: np.ndarray, among: np.ndarray) -> str:
    images, count = results.arrays["boxes/images"], len(results.arrays["images"])
    parts, wholes = (np.bincount(images, mask, count) for mask in (rows & among, among))
    return _with_interval(
        parts.sum() / wholes.sum(), interval_of_ratio(parts, wholes, results.arrays.get("groups"))
    )


def _multilabel(results: Results) -> Iterator[str]:
    yield (
        f"Over all nodes, its area under the precision-recall curve is {_share(results, 'auprc')}."
    )
    yield (
        f"With the labels above a score of 0.5 as its answers, F1 is {_share(results, 'micro_f1')} "
        f"over all labels, and {_share(results, 'macro_f1')} if each node counts alike."
    )
    if (figures := nodes.node_figures(results)) is not None and figures.cost.any():
        node = int(figures.cost.argmax())
        count, error = figures.examples[node], figures.error[node]
        interval = interval_of_share(error, count / design_effect(results))
        yield (
            f"The label that it misses most often is “{results.hierarchy.display_names[node]}”: "
            f"in {_with_interval(error, interval)} of {count:,.0f} examples."
        )


def _segmentation(results: Results) -> Iterator[str]:
    level, at_level = _telling_level(results)
    upper = f", and {_share(results, f'level{level}/accuracy')} {at_level}" if level else ""
    yield f"It gets {_share(results, 'level0/accuracy')} of the labels right{upper}."
    yield f"A class's intersection over union is on average {_share(results, 'level0/mIoU')}."
    yield from _costliest_branch(results, "labels")


def _costliest_branch(results: Results, unit: str) -> Iterator[str]:
    hierarchy, figures = results.hierarchy, nodes.node_figures(results)
    if figures is None or (node := nodes.costliest_branch(figures, hierarchy)) is None:
        return
    count, error = figures.examples[node], figures.error[node]
    if results.kind == "detection":
        labels, answers = results.arrays["boxes/labels"], results.arrays["boxes/predicted"]
        is_inside = np.isin(labels, hierarchy.classes_under(node))
        shown = _share_of_objects(results, labels != answers, is_inside)
    elif results.kind == "segmentation":  # The pixels of an image are not independent.
        shown = f"{error:.1%}"
    else:
        effect = design_effect(results, results.arrays.get("top1_error"))
        shown = _with_interval(error, interval_of_share(error, count / effect))
    noun = "class" if node < hierarchy.num_classes else "branch"
    start = f"The costliest {noun} is “{hierarchy.display_names[node]}”"
    examples, cost = (x[node] / x[hierarchy.root] for x in (figures.examples, figures.cost))
    weighed = ", weighed by distance" * ("distance@1" in results.arrays and num_levels(results) > 1)
    yield (
        f"{start}, with an error of {shown}. It has "
        f"{_rough(examples)} of the {unit} and {_rough(cost)} of the mistakes{weighed}."
    )


def _changes(comparison: Comparison, hierarchy: Hierarchy) -> Iterator[str]:
    parts = []
    for key, noun in _COMPARED.items():
        value, low, high = comparison.differences.get(key, (np.nan,) * 3)
        if not math.isnan(value):
            scale, unit = (1, " levels") if key == "mistake_severity" else (100, " points")
            change = _with_interval(value, (low, high), scale=scale, unit=unit, sign="+")
            doubt = ", which may be chance" if low <= 0 <= high else ""
            parts.append(f"{noun} changes by {change}{doubt}")
    if text := "; ".join(parts):
        yield f"{text[0].upper()}{text[1:]}."

    for way, changes in [("better", comparison.better), ("worse", comparison.worse)]:
        shown = [change for change in changes if change.is_clear] or changes
        names = [f"“{hierarchy.display_names[x.node]}” ({100 * x.error.value:+.1f}" for x in shown]
        if shown:
            names[0] += " points of error"
            doubt = "" if shown[0].is_clear else ", which may be chance"
            yield f"It got {way} in {'), '.join(names)}){doubt}."


def _telling_level(results: Results) -> tuple[int, str]:
    """The first level that at least halves the classes, and words for it. 0 if there is only 0."""
    sizes = [len(level) for level in results.hierarchy.levels[: num_levels(results)]]
    level = next((i for i, size in enumerate(sizes) if 2 * size <= sizes[0]), len(sizes) - 1)
    name = level_name([results.hierarchy], level)
    where = f"the {name} level" if name else f"level {level}"
    return level, f"at {where} ({count_of(sizes[level], 'group')})"


def _share(results: Results, key: str) -> str:
    return _with_interval(results.metrics[key], interval_of(results, key))


def _rough(share: float) -> str:
    return f"{share:.0%}" if share >= 0.095 else f"{100 * share:.2g}%"


def _with_interval(
    value: float, ends: Sequence[float], *, scale: int = 100, unit: str = "%", sign: str = ""
) -> str:
    """As in "60.6% (59.6 to 61.6)"."""
    middle, low, high = (f"{scale * x:{sign}.{1 if scale > 1 else 2}f}" for x in (value, *ends))
    return middle + unit + ("" if math.isnan(ends[0]) else f" ({low} to {high})")
