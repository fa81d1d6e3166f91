"""The plain sentences that a report opens with. A terminal shows each result's first three."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from hierjax.calibration import examples_needed, why_only_the_root
from hierjax.detection.objects import FOUND_ABOVE
from hierjax.evaluation import nodes, registry
from hierjax.evaluation.bootstrap import NO_INTERVAL, Interval, interval_of_mean, interval_of_ratio
from hierjax.evaluation.comparison import Comparison
from hierjax.evaluation.confusions import wrong_answers
from hierjax.evaluation.guarantee import CalibrationSet
from hierjax.evaluation.intervals import design_effect, interval_of, wilson_interval
from hierjax.evaluation.results import Results
from hierjax.report import advice, guaranteed
from hierjax.report.formatting import capitalised, count_of, level_name

_FEW = 10
"""Fewer mistakes than this get no interval, and no pattern is read into them."""


def of_result(results: Results) -> Iterator[str]:
    """How good the result is, the most important first."""
    if not results.num_examples:
        return iter(["The model is trained, and has not been scored."])
    return {
        "classification": _of_classifier,
        "detection": _of_detector,
        "multilabel": _of_multilabel,
        "segmentation": _of_segmentation,
    }[results.family](results)


def _of_classifier(results: Results) -> Iterator[str]:
    arrays, top = results.arrays, results.num_levels
    count = int(np.sum(arrays["labels"] < results.hierarchy.num_classes))
    if not count:
        return
    examples, is_wrong = count_of(count, "example"), wrong_answers(results)
    distances = arrays["distance@1"][is_wrong]
    if results.metrics.get("answers/vague", 0) > 0:
        text = f"Of {examples}, it gives {_outcomes(results, 'answers/', count)}"
    elif min(right := count - len(distances), len(distances)) < _FEW:
        text = f"It gets {right:,} of {examples} right"
    else:
        text = f"It gets {_share(results, 'level0/accuracy')} of {examples} right"
    if has_pattern := top > 1 and len(distances) >= _FEW:
        of_mistakes = np.where(is_wrong, arrays["distance@1"], np.nan)
        interval = interval_of_mean(of_mistakes, results.groups)
        mean = _with_interval(distances.mean(), interval, scale=1, unit="")
        text += f", and its mistakes are on average {mean} of {top} levels from the truth"
    yield f"{text}."

    promise = f"Asked to be right {100 * results.details.get('accuracy', 0):g}% of the time"
    yield from _unseen_classes(results, promise)
    if open_world_prefix(results) and not results.details.get("unseen_share"):
        promise += ", with no allowance for unseen classes"
    yield from _guarantee(results, promise, "examples")
    yield from _against_flat(results)
    if has_pattern:
        level, at_level = _coarse_level(results)
        yield (
            f"Of the mistakes, {np.mean(distances <= level):.0%} are still right {at_level}, and "
            f"{np.mean(distances == top):.0%} are at the greatest possible distance."
        )

    def interval_of_error(node: int, error: float, count: float) -> Interval:
        return wilson_interval(error, count / design_effect(results, arrays["top1_error"]))

    yield from _costliest_branch(results, interval_of_error, is_weighted=top > 1)
    yield from advice.sentences(results)


def _guarantee(results: Results, promise: str, counted: str) -> Iterator[str]:
    """The answers at a guaranteed accuracy, or why there are none.

    `counted` is the word for the examples that calibrate it.
    """
    if (accuracy := results.details.get("accuracy")) is None:
        return
    sample = CalibrationSet.of(results)
    if len(sample.counted) and not sample.size:
        yield "No accuracy can be guaranteed from examples that were trained on."
    elif "guarantee/accuracy" not in results.metrics:
        yield (
            f"Testing a guarantee of {100 * accuracy:g}% takes at least "
            f"{2 * examples_needed(accuracy):,} unrelated {counted}, and this evaluation has "
            f"{sample.size:,}."
        )
    elif results.metrics["guarantee/threshold"] == 1:
        yield why_only_the_root(sample.size, accuracy, sample.unseen)
    else:
        yield f"{promise}, it gives {_outcomes(results, 'guarantee/', len(sample.groups))}."


def _outcomes(results: Results, prefix: str, count: int) -> str:
    """The kinds of answer that occur among `count`, with their shares."""
    exact, vague, root, wrong = (results.metrics.get(prefix + x.name, 0) for x in registry.OUTCOMES)
    group = "a true group" if f"{prefix}root" in results.metrics else "a true but vague answer"
    interval = interval_of(results, f"{prefix}exact") if _is_enough(exact, count) else NO_INTERVAL
    parts = {
        f"the exact class for {_with_interval(exact, interval)}": exact,
        f"{group} for {_percent(vague - root)}": vague - root,
        f"no answer for {_percent(root)}": root,
        f"a wrong answer for {_percent(wrong)}": wrong,
    }
    *others, last = (text for text, share in parts.items() if share * count > 0.5)
    return f"{', '.join(others)} and {last}" if others else last


def _against_flat(results: Results) -> Iterator[str]:
    """What answering with groups gains over the best class or nothing, and what it costs."""
    if (answers := results.arrays.get("guarantee/node")) is None:
        return
    hierarchy = results.hierarchy
    sizes = hierarchy.class_counts[answers]
    is_group = guaranteed.outcomes(results).is_vague & (sizes < hierarchy.num_classes)
    if not is_group.any():
        return

    def change(kind: str) -> list[str]:
        return [_percent(results.metrics[f"guarantee/{rule}{kind}"]) for rule in ("flat/", "")]

    if guaranteed.is_clearly_less_silent(results):
        text = "“no answer” falls from {} to {}".format(*change("root"))
    else:
        text = "“no answer” is not clearly rarer"
    if results.metrics["guarantee/exact"] < results.metrics["guarantee/flat/exact"]:
        text += ", and exact answers fall from {} to {}".format(*change("exact"))
    sizes, widest = np.sort(sizes[is_group]), answers[is_group][sizes[is_group].argmax()]
    width = f"{sizes[-1]:,} classes"
    if sizes[0] < sizes[-1]:
        name, median = hierarchy.display_names[widest], sizes[len(sizes) // 2]
        width = f"up to {width} (“{name}”), with a median of {median:,}"
    yield f"Compared with a flat model, {text}; the groups in its answers have {width}."


def _unseen_classes(results: Results, promise: str) -> Iterator[str]:
    """What becomes of inputs that training lacks, and what allowing for them costs the others."""
    metrics, share = results.metrics, results.value(registry.ALLOWED_UNSEEN)
    if (prefix := open_world_prefix(results)) is None:
        return
    how = {
        registry.GUARANTEED: f"{promise} {'overall' if share else 'on known classes'}",
        registry.AT_ONE_HALF: "At a threshold of 0.5",
        registry.AS_GIVEN: "With its answers as given",
    }[prefix]
    if f"{prefix}unseen/placed" in metrics:
        placed, vague, wrong = (
            _percent(metrics[f"{prefix}unseen/{kind}"]) for kind in ("placed", "vague", "wrong")
        )
        yield (
            f"{how}, it gives the closest known group for {placed} of the inputs of unseen "
            f"classes, a wider one or none for {vague} and a wrong answer for {wrong}."
        )
    if share and prefix == registry.GUARANTEED and (exact := metrics.get(f"{prefix}known/exact")):
        text = f"it is exact for {_percent(exact)} of the known ones"
        if "guarantee/exact" in metrics and not results.details.get("unseen_share"):
            text += f", against {_percent(metrics['guarantee/exact'])} without that allowance"
        yield f"Allowing for {_percent(share)} of unseen inputs, {text}."


def open_world_prefix(results: Results) -> str | None:
    """The prefix of the most informative metrics for inputs of unseen classes, if there are any."""
    prefixes = registry.GUARANTEED, registry.AT_ONE_HALF, registry.AS_GIVEN
    return next((prefix for prefix in prefixes if f"{prefix}wrong" in results.metrics), None)


def _of_detector(results: Results) -> Iterator[str]:
    arrays = results.arrays
    if math.isnan(results.metrics["level0/AP"]):
        return
    yield (
        f"Its average precision (AP) is {_share(results, 'level0/AP')}, and "
        f"{_share(results, 'level0/AP50')} if a box need only overlap by half."
    )
    if "boxes/labels" in arrays:
        labels, answers = arrays["boxes/labels"], arrays["boxes/predicted"]
        kinds = labels == answers, (labels != answers) & (answers >= 0), answers < 0
        found, confused, missed = (_percent(rows[labels >= 0].mean()) for rows in kinds)
        yield (
            f"With as many boxes as there are objects ({np.sum(labels >= 0):,}), it finds "
            f"{found} of the objects, gives {confused} a wrong class and misses {missed}."
        )
    if "accuracy" in results.details:
        promise = (
            f"Asked to be right about {100 * results.details['accuracy']:g}% of the "
            f"{count_of(len(CalibrationSet.of(results).groups), 'object')} that it finds with a "
            f"probability above {FOUND_ABOVE:g} (missed objects and boxes around nothing aside)"
        )
        yield from _guarantee(results, promise, "images in which it finds an object")
        yield from _against_flat(results)
    costs = {capitalised(x.phrase): results.metrics[x.at(0).name] for x in registry.TIDE_ERRORS}
    if costs[worst := max(costs, key=costs.__getitem__)] >= 0.0005:
        yield f"{worst} cost most: {100 * costs[worst]:.1f} points of AP at half overlap."

    def interval_of_error(node: int, error: float, count: float) -> Interval:
        is_inside = np.isin(labels, results.hierarchy.classes_under(node))
        wrong, objects = (
            np.bincount(arrays["boxes/images"], mask, results.num_examples)
            for mask in (is_inside & (labels != answers), is_inside)
        )
        return interval_of_ratio(wrong, objects, results.groups)

    yield from _costliest_branch(results, interval_of_error)
    if math.isnan(interval_of(results, "level0/AP")[0]):
        yield "There are too many detections or classes to resample for an interval of AP."


def _of_multilabel(results: Results) -> Iterator[str]:
    yield (
        f"Over all nodes, its area under the precision-recall curve is {_share(results, 'auprc')}."
    )
    yield (
        f"With the labels above a score of 0.5 as its answers, F1 is {_share(results, 'micro_f1')} "
        f"over all labels, and {_share(results, 'macro_f1')} if each node counts alike."
    )
    if (metrics := nodes.node_metrics(results)) is not None and metrics.cost.max() >= _FEW:
        node = int(metrics.cost.argmax())
        count, error = metrics.examples[node], metrics.error[node]
        interval = wilson_interval(error, count / design_effect(results))
        yield (
            f"The label that it misses most often is “{results.hierarchy.display_names[node]}”: "
            f"in {_with_interval(error, interval)} of {count:,.0f} examples."
        )


def _of_segmentation(results: Results) -> Iterator[str]:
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
    error, count = metrics.error[node], metrics.examples[node]
    if round(error * count) < _FEW or metrics.error[hierarchy.root] == 1:
        return
    interval = interval_of_error(node, error, count) if _is_enough(error, count) else NO_INTERVAL
    noun = "class" if node < hierarchy.num_classes else "branch"
    examples, cost = (x[node] / x[hierarchy.root] for x in (metrics.examples, metrics.cost))
    yield (
        f"The costliest {noun} is “{hierarchy.display_names[node]}”, with an error of "
        f"{_with_interval(error, interval)}: it has {_percent(examples)} of the "
        f"{registry.KINDS[results.kind].counted} and {_percent(cost)} of the mistakes"
        f"{', weighted by distance' if is_weighted else ''}."
    )


def of_comparison(comparison: Comparison, baseline: Results) -> Iterator[str]:
    """A change whose interval includes 0 gets no number. The tables have it, with the interval."""
    parts, differences = [], dict(comparison.differences)
    if error := differences.get(registry.TOP1_ERROR.name):
        fewest = (baseline.metrics["top1_error"] + min(error.value, 0)) * baseline.num_examples
        if np.round(fewest) < _FEW or baseline.num_levels == 1:
            differences.pop(registry.MISTAKE_SEVERITY.name, None)
    for metric in registry.HEADLINE_METRICS:
        value, low, high = differences.get(metric.name, (np.nan,) * 3)
        if baseline.value(metric) is None or math.isnan(value):
            continue
        if low <= 0 <= high:
            parts.append(f"the {metric.phrase} does not clearly change")
        else:
            scale, unit = metric.unit.scale, metric.unit.symbol.replace("%", " points")
            change = _with_interval(value, (low, high), scale=scale, unit=unit, sign="+")
            doubt = ", which may be chance" if math.isnan(low) else ""
            parts.append(f"the {metric.phrase} changes by {change}{doubt}")
    if parts:
        yield f"{capitalised('; '.join(parts))}."

    node_names = baseline.hierarchy.display_names
    for direction, changes in [("better", comparison.better), ("worse", comparison.worse)]:
        clear = (change for change in changes if change.is_clear)
        if names := [f"“{node_names[x.node]}” ({100 * x.error.value:+.1f}" for x in clear]:
            names[0] += " points of error"
            yield f"It got {direction} in {'), '.join(names)})."


def _coarse_level(results: Results) -> tuple[int, str]:
    """The first level that at least halves the classes, and words for it. 0 if there is only 0."""
    sizes = [len(level) for level in results.hierarchy.levels[: results.num_levels]]
    level = next((i for i, size in enumerate(sizes) if 2 * size <= sizes[0]), len(sizes) - 1)
    name = level_name([results.hierarchy], level)
    where = f"the {name} level" if name else f"level {level}"
    return level, f"at {where} ({count_of(sizes[level], 'group')})"


def _is_enough(share: float, count: float) -> bool:
    """Whether a share of `count` examples rests on enough of either kind for an interval."""
    return round(min(share, 1 - share) * count) >= _FEW


def _share(results: Results, key: str) -> str:
    interval = interval_of(results, key) if results.num_examples >= _FEW else NO_INTERVAL
    return _with_interval(results.metrics[key], interval)


def _percent(share: float) -> str:
    """With one decimal, or two where that would pass for none or all."""
    return f"{share:.{2 if 1e-9 < min(share, 1 - share) < 5e-4 else 1}%}"


def _with_interval(
    value: float, interval: Interval, *, scale: int = 100, unit: str = "%", sign: str = ""
) -> str:
    """As in "60.6% (59.6 to 61.6)". An interval without any width is left out."""
    middle, low, high = (f"{scale * x:{sign}.{1 if scale > 1 else 2}f}" for x in (value, *interval))
    return middle + unit + ("" if low == high else f" ({low} to {high})")
