"""The few plain sentences that a report opens with."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from hierjax.calibration import examples_needed, why_only_the_root
from hierjax.detection.objects import FOUND_ABOVE
from hierjax.evaluation import nodes
from hierjax.evaluation.bootstrap import NO_INTERVAL, Interval, interval_of_mean, interval_of_ratio
from hierjax.evaluation.comparison import Comparison
from hierjax.evaluation.confusions import wrong_answers
from hierjax.evaluation.guarantee import CalibrationSet
from hierjax.evaluation.intervals import design_effect, interval_of, wilson_interval
from hierjax.evaluation.registry import HEADLINE_METRICS, KINDS, TIDE_ERRORS
from hierjax.evaluation.results import Results
from hierjax.report import advice
from hierjax.report.formatting import capitalised, count_of, level_name


def of_classifier(results: Results) -> Iterator[str]:
    arrays, metrics = results.arrays, results.metrics
    count = int(np.sum(arrays["labels"] < results.hierarchy.num_classes))
    if not count:
        return
    examples, (level, at_level) = count_of(count, "example"), _coarse_level(results)
    if metrics.get("answers/vague", 0) > 0:
        yield f"Of its answers for {examples}, {_three_outcomes(results, 'answers/')}."
    else:
        right = f"It gets {_share(results, 'level0/accuracy')} of {examples} right"
        upper = f", and {_share(results, f'level{level}/accuracy')} {at_level}" if level else ""
        yield f"{right}{upper}."
    distances, top = arrays["distance@1"][wrong_answers(results)], results.num_levels
    if level and len(distances):
        values = np.where(wrong_answers(results), arrays["distance@1"], np.nan)
        interval = interval_of_mean(values, results.groups)
        mean = _with_interval(distances.mean(), interval, scale=1, unit="")
        yield (
            f"A mistake is on average {mean} levels from the truth, of at most {top}. "
            f"Of the mistakes, {np.mean(distances <= level):.0%} are still right {at_level}, and "
            f"{np.mean(distances == top):.0%} are as far off as can be."
        )

    def interval_of_error(node: int, error: float, count: float) -> Interval:
        return wilson_interval(error, count / design_effect(results, arrays["top1_error"]))

    yield from _costliest_branch(results, interval_of_error, is_weighted=top > 1)
    yield from _guarantee(results)
    yield from advice.sentences(results)


def _guarantee(results: Results) -> Iterator[str]:
    if (accuracy := results.details.get("accuracy")) is None:
        return
    share, sample = f"{100 * accuracy:g}%", CalibrationSet.of(results)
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
            f"{_three_outcomes(results, 'guarantee/')}. The vaguest is the root, which says "
            f"nothing: it answers that for {_share(results, 'guarantee/root')} of the examples"
        )
        if results.num_levels > 1:
            text += (
                f", and without the hierarchy would for {_share(results, 'guarantee/flat/root')}"
            )
        yield f"{text}."


def _three_outcomes(results: Results, prefix: str) -> str:
    shares = (_share(results, prefix + kind) for kind in ("exact", "vague", "wrong"))
    return "{} are exact, {} true but vague and {} wrong".format(*shares)


def of_detector(results: Results) -> Iterator[str]:
    arrays, (level, at_level) = results.arrays, _coarse_level(results)
    if math.isnan(results.metrics["level0/AP"]):
        return
    upper = f" With classes merged {at_level}, AP is {_share(results, f'level{level}/AP')}."
    yield (
        f"Its average precision (AP) is {_share(results, 'level0/AP')}, and "
        f"{_share(results, 'level0/AP50')} if a box need only overlap by half."
        + (upper if level else "")
    )
    if math.isnan(interval_of(results, "level0/AP")[0]):
        yield "There are too many detections or classes to resample for an interval of AP."
    if "boxes/labels" in arrays:
        labels, answers = arrays["boxes/labels"], arrays["boxes/predicted"]
        kinds = labels == answers, (labels != answers) & (answers >= 0), answers < 0
        found, confused, missed = (
            _with_interval(
                rows[labels >= 0].mean(), _interval_of_objects(results, rows, labels >= 0)
            )
            for rows in kinds
        )
        yield (
            f"Allowed as many boxes as there are objects, {np.sum(labels >= 0):,}, it finds "
            f"{found} of them, gives {confused} a wrong class and misses {missed}."
        )
    costs = {capitalised(x.phrase): results.metrics[x.at(0).name] for x in TIDE_ERRORS}
    if costs[worst := max(costs, key=costs.__getitem__)] >= 0.0005:
        yield f"{worst} cost most: {100 * costs[worst]:.1f} points of AP at half overlap."

    def interval_of_error(node: int, error: float, count: float) -> Interval:
        is_inside = np.isin(labels, results.hierarchy.classes_under(node))
        return _interval_of_objects(results, labels != answers, is_inside)

    yield from _costliest_branch(results, interval_of_error)
    yield from _guarantee_of_names(results)


def _guarantee_of_names(results: Results) -> Iterator[str]:
    if (accuracy := results.details.get("accuracy")) is None:
        return
    share, sample = f"{100 * accuracy:g}%", CalibrationSet.of(results)
    if "guarantee/accuracy" not in results.metrics:
        yield (
            f"What it would cost to name objects rightly {share} of the time takes at least "
            f"{2 * examples_needed(accuracy):,} unrelated held-out images in which it finds one, "
            f"and there are {sample.size:,}."
        )
    elif results.metrics["guarantee/threshold"] == 1:
        yield why_only_the_root(sample.size, accuracy, sample.unseen)
    else:
        yield (
            f"It finds {count_of(len(sample.groups), 'object')} with a probability above "
            f"{FOUND_ABOVE:g}. To name {share} of those rightly, it must be vague when unsure. Of "
            f"its names then, {_three_outcomes(results, 'guarantee/')}. That says nothing of "
            "missed objects, or of boxes around nothing."
        )


def _interval_of_objects(results: Results, rows: np.ndarray, among: np.ndarray) -> Interval:
    """Of the share of the objects `among` that are in `rows`, from resampled images."""
    images, count = results.arrays["boxes/images"], results.num_examples
    parts, wholes = (np.bincount(images, mask, count) for mask in (rows & among, among))
    return interval_of_ratio(parts, wholes, results.groups)


def of_multilabel(results: Results) -> Iterator[str]:
    yield (
        f"Over all nodes, its area under the precision-recall curve is {_share(results, 'auprc')}."
    )
    yield (
        f"With the labels above a score of 0.5 as its answers, F1 is {_share(results, 'micro_f1')} "
        f"over all labels, and {_share(results, 'macro_f1')} if each node counts alike."
    )
    if (metrics := nodes.node_metrics(results)) is not None and metrics.cost.any():
        node = int(metrics.cost.argmax())
        count, error = metrics.examples[node], metrics.error[node]
        interval = wilson_interval(error, count / design_effect(results))
        yield (
            f"The label that it misses most often is “{results.hierarchy.display_names[node]}”: "
            f"in {_with_interval(error, interval)} of {count:,.0f} examples."
        )


def of_segmentation(results: Results) -> Iterator[str]:
    level, at_level = _coarse_level(results)
    upper = f", and {_share(results, f'level{level}/accuracy')} {at_level}" if level else ""
    yield f"It gets {_share(results, 'level0/accuracy')} of the labels right{upper}."
    yield f"A class's intersection over union is on average {_share(results, 'level0/mIoU')}."
    # The pixels of an image are not independent, and those of a node are not kept by image.
    yield from _costliest_branch(results, lambda *_: NO_INTERVAL)


def _costliest_branch(
    results: Results,
    interval_of_error: Callable[[int, float, float], Interval],
    *,
    is_weighted: bool = False,
) -> Iterator[str]:
    """`interval_of_error` takes the node, its error and its count."""
    hierarchy, metrics = results.hierarchy, nodes.node_metrics(results)
    if metrics is None or (node := nodes.costliest_branch(metrics, hierarchy)) is None:
        return
    error = metrics.error[node]
    shown = _with_interval(error, interval_of_error(node, error, metrics.examples[node]))
    noun = "class" if node < hierarchy.num_classes else "branch"
    examples, cost = (x[node] / x[hierarchy.root] for x in (metrics.examples, metrics.cost))
    yield (
        f"The costliest {noun} is “{hierarchy.display_names[node]}”, with an error of {shown}. "
        f"It has {_rough(examples)} of the {KINDS[results.kind].counted} and {_rough(cost)} of "
        f"the mistakes{', weighed by distance' if is_weighted else ''}."
    )


def of_comparison(comparison: Comparison, baseline: Results) -> Iterator[str]:
    parts = []
    for metric in HEADLINE_METRICS:
        value, low, high = comparison.differences.get(metric.name, (np.nan,) * 3)
        if baseline.value(metric) is not None and not math.isnan(value):
            scale, unit = metric.unit.scale, metric.unit.symbol.replace("%", " points")
            change = _with_interval(value, (low, high), scale=scale, unit=unit, sign="+")
            doubt = ", which may be chance" if low <= 0 <= high else ""
            parts.append(f"the {metric.phrase} changes by {change}{doubt}")
    if parts:
        yield f"{capitalised('; '.join(parts))}."

    node_names = baseline.hierarchy.display_names
    for way, changes in [("better", comparison.better), ("worse", comparison.worse)]:
        shown = [change for change in changes if change.is_clear] or changes
        names = [f"“{node_names[x.node]}” ({100 * x.error.value:+.1f}" for x in shown]
        if shown:
            names[0] += " points of error"
            doubt = "" if shown[0].is_clear else ", which may be chance"
            yield f"It got {way} in {'), '.join(names)}){doubt}."


def _coarse_level(results: Results) -> tuple[int, str]:
    """The first level that at least halves the classes, and words for it. 0 if there is only 0."""
    sizes = [len(level) for level in results.hierarchy.levels[: results.num_levels]]
    level = next((i for i, size in enumerate(sizes) if 2 * size <= sizes[0]), len(sizes) - 1)
    name = level_name([results.hierarchy], level)
    where = f"the {name} level" if name else f"level {level}"
    return level, f"at {where} ({count_of(sizes[level], 'group')})"


def _share(results: Results, key: str) -> str:
    return _with_interval(results.metrics[key], interval_of(results, key))


def _rough(share: float) -> str:
    return f"{share:.0%}" if share >= 0.095 else f"{100 * share:.2g}%"


def _with_interval(
    value: float, ends: Interval, *, scale: int = 100, unit: str = "%", sign: str = ""
) -> str:
    """As in "60.6% (59.6 to 61.6)"."""
    middle, low, high = (f"{scale * x:{sign}.{1 if scale > 1 else 2}f}" for x in (value, *ends))
    return middle + unit + ("" if math.isnan(ends[0]) else f" ({low} to {high})")
