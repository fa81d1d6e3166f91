"""Every built-in metric with its unit and direction, and the metrics of each kind of result.

Tables, sweeps, comparisons and the choice of the best checkpoint look a metric up here. None of
them infers anything from its name.
"""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Literal, NamedTuple

from hierjax.settings.estimators import HCOC_RULES

MAX_RANK = 20
"""Rankings are scored up to this rank."""


class Unit(NamedTuple):
    """How a value is printed: times `scale`, by the format `spec`, and in prose with `symbol`."""

    name: str
    spec: str
    scale: int = 1
    symbol: str = ""


PROPORTION = Unit("proportion of examples", ".2f", 100, "%")
FRACTION = Unit("fraction", ".2f", 100, "%")
LEVELS = Unit("levels", ".3f", symbol=" levels")
BITS = Unit("bits", ".3f")
NATS = Unit("nats", ".3f")
FACTOR = Unit("factor", ".3f")
PROBABILITY = Unit("probability", ".4f")
NODES = Unit("nodes", ".1f")
UNKNOWN = Unit("unknown", "#.4g")


@dataclasses.dataclass(frozen=True)
class Metric:
    """What a key of `Results.metrics` means. With a name alone, it is a custom metric.

    Attributes:
      name: The key.
      unit: The unit of its values.
      better: Which direction is better, or None if neither is or if that is unknown.
      label: Its heading in a table.
      phrase: Its name in a sentence.
      level: The level of the hierarchy that it measures, if it has one.
    """

    name: str
    unit: Unit = UNKNOWN
    better: Literal["lower", "higher"] | None = None
    label: str = ""
    phrase: str = ""
    level: int | None = None

    @property
    def sign(self) -> int:
        """The factor that makes higher values better, or 0 without a direction."""
        return {"higher": 1, "lower": -1, None: 0}[self.better]

    def under(self, prefix: str) -> "Metric":
        """The same metric of another way to predict, such as "expected_distance/"."""
        return dataclasses.replace(self, name=prefix + self.name)

    def at(self, level: int) -> "Metric":
        """The same metric of one level's groups."""
        return dataclasses.replace(self, name=f"level{level}/{self.name}", level=level)


# One label per example
TOP1_ERROR = Metric("top1_error", PROPORTION, "lower", "Error", "error")
MISTAKE_SEVERITY = Metric("mistake_severity", LEVELS, "lower", "Severity", "severity of mistakes")
DISTANCE_AT = {
    k: Metric(f"distance@{k}", LEVELS, "lower", f"Distance @{k}") for k in range(1, MAX_RANK + 1)
}
LCA_DISTANCE = Metric("lca_distance", BITS, "lower", "LCA distance")
SEVERITY_METRICS = (TOP1_ERROR, MISTAKE_SEVERITY, *DISTANCE_AT.values(), LCA_DISTANCE)
ACCURACY = Metric("accuracy", PROPORTION, "higher", "Accuracy", "accuracy")
CALIBRATION_ERROR = Metric("calibration_error", FRACTION, "lower", "Calibration error")
HIERARCHICAL_SCORES = (
    Metric("hierarchical_precision", FRACTION, "higher", "Precision"),
    Metric("hierarchical_recall", FRACTION, "higher", "Recall"),
    Metric("hierarchical_f1", FRACTION, "higher", "F1"),
)
BALANCED_ACCURACY = Metric("balanced_accuracy", FRACTION, "higher", "Balanced accuracy")
MACRO_F1 = Metric("macro_f1", FRACTION, "higher", "Macro F1")
FREQUENCY_BANDS = {
    Metric("head/accuracy", FRACTION, "higher", "Head"): (101, math.inf),
    Metric("middle/accuracy", FRACTION, "higher", "Middle"): (20, 100),
    Metric("tail/accuracy", FRACTION, "higher", "Tail"): (0, 19),
}
"""The fewest and the most training examples of a class in each band, as in Liu et al. (2019)."""
CLASS_MEANS = (BALANCED_ACCURACY, MACRO_F1, *FREQUENCY_BANDS)
TEMPERATURE = Metric("temperature", FACTOR, None, "Temperature")

# Answers that may be inner nodes
EXACT = Metric("exact", PROPORTION, "higher", "Exact")
VAGUE = Metric("vague", PROPORTION, None, "Vague")
ROOT = Metric("root", PROPORTION, "lower", "of these, root")
WRONG = Metric("wrong", PROPORTION, "lower", "Wrong")
OUTCOMES = (EXACT, VAGUE, ROOT, WRONG)
THRESHOLD = Metric("threshold", PROBABILITY, None, "Threshold")
HAURC = Metric("haurc", PROBABILITY, "lower", "hAURC")
GUARANTEE_METRICS = (
    Metric("guarantee/accuracy", FRACTION, None, "Guaranteed accuracy"),
    *(x.under(way) for way in ("guarantee/", "guarantee/flat/") for x in (*OUTCOMES, THRESHOLD)),
)

# Inputs of known classes, of unseen classes and of none, for each way to answer them
INPUT_KINDS = ("known", "unseen", "foreign")
GUARANTEED, AT_ONE_HALF, AS_GIVEN = (
    f"open_world/{way}" for way in ("", "confident_node/", "answers/")
)
PLACED = Metric("placed", FRACTION, "higher", "Placed")
OPEN_WORLD_OUTCOMES = (
    EXACT,
    PLACED,
    VAGUE,
    WRONG,
    Metric("distance", Unit("edges", ".2f"), "lower", "Distance"),
)
NOVELTY_METRICS = (
    Metric("auroc", FRACTION, "higher", "AUROC"),
    Metric("fpr95", FRACTION, "lower", "FPR at 95% TPR"),
)
ALLOWED_UNSEEN = Metric("open_world/allowed_unseen", FRACTION, None, "Unseen share allowed for")

# Several labels per example, a label per pixel, and the rules of HCOC
AUPRC = Metric("auprc", FRACTION, "higher", "AU(PRC)", "AU(PRC)")
MULTILABEL_METRICS = (
    AUPRC,
    Metric("micro_f1", FRACTION, "higher", "Micro F1"),
    MACRO_F1,
    Metric("incoherent", PROPORTION, "lower", "Incoherent"),
)
MIOU = Metric("mIoU", FRACTION, "higher", "mIoU", "mIoU")
LOG_LOSS = Metric("log_loss", NATS, "lower", "Log-loss")
RULE_METRICS = (ACCURACY, LOG_LOSS, Metric("nodes_run", NODES, "lower", "Nodes run"))

# Boxes, under COCO's and LVIS's names
AP, AP50, AP75 = (Metric(name, FRACTION, "higher", name, name) for name in ("AP", "AP50", "AP75"))
AP_BY_SIZE, AVERAGE_RECALLS, _LVIS_METRICS = (
    tuple(Metric(name, FRACTION, "higher", name) for name in names)
    for names in [
        ("APs", "APm", "APl"),
        ("AR1", "AR10", "AR100", "ARs", "ARm", "ARl"),
        ("AR300", "APr", "APc", "APf"),
    ]
)
TIDE_ERRORS = tuple(
    Metric(f"tide/{label}", FRACTION, "lower", label, phrase)
    for label, phrase in [
        ("Cls", "classification errors"),
        ("Loc", "localisation errors"),
        ("Both", "both errors at once"),
        ("Dupe", "duplicates"),
        ("Bkg", "background errors"),
        ("Miss", "missed objects"),
    ]
)

HEADLINE_METRICS = (TOP1_ERROR, MISTAKE_SEVERITY, AUPRC, MIOU.at(0), AP.at(0))
"""A summary in words names those of these that a result has."""

_UNSEEN_METRICS = (
    Metric("unseen_share", FRACTION, None, "Share of unseen classes"),
    Metric("accuracy_with_unseen", FRACTION, "higher", "Accuracy with unseen classes"),
)
_OPEN_WORLD_METRICS = (
    *(
        x.under(f"{way}{kind}/")
        for way in (GUARANTEED, AT_ONE_HALF, AS_GIVEN)
        for kind in INPUT_KINDS
        for x in OPEN_WORLD_OUTCOMES
    ),
    *(WRONG.under(way) for way in (GUARANTEED, AT_ONE_HALF, AS_GIVEN)),
    *(x.under(f"open_world/{kind}/") for kind in INPUT_KINDS[1:] for x in NOVELTY_METRICS),
    ALLOWED_UNSEEN,
)
_CLASSIFIER_METRICS = (
    *_OPEN_WORLD_METRICS,
    *(x.under(way) for way in ("", "expected_distance/") for x in SEVERITY_METRICS),
    *(x.under(way) for way in ("", "confident_node/") for x in HIERARCHICAL_SCORES),
    *(x.under(way) for way in ("answers/", "confident_node/") for x in OUTCOMES),
    *(HAURC.under(way) for way in ("", "confident_node/", "flat/")),
    *CLASS_MEANS,
    *GUARANTEE_METRICS,
    *_UNSEEN_METRICS,
    TEMPERATURE,
)


class ResultKind(NamedTuple):
    """What a value of `Results.kind` stands for.

    Attributes:
      primary: The metric that picks the best checkpoint, and by default a sweep's best settings.
      metrics: The metrics of the whole hierarchy.
      level_metrics: The metrics of every level. Plots show the first by default.
      family: Results of one family share a report's tables.
      counted: What the counts at a node are counts of.
    """

    primary: Metric
    metrics: tuple[Metric, ...]
    level_metrics: tuple[Metric, ...]
    family: str
    counted: str = "examples"


_CLASSIFICATION = ResultKind(
    TOP1_ERROR, _CLASSIFIER_METRICS, (ACCURACY, CALIBRATION_ERROR), "classification"
)
_HCOC_METRICS = tuple(x.under(f"{rule}/") for rule in HCOC_RULES for x in RULE_METRICS)
_BOX_METRICS = (AP, AP50, AP75, *AP_BY_SIZE, *AVERAGE_RECALLS, *_LVIS_METRICS, *TIDE_ERRORS)
KINDS = {
    "classification": _CLASSIFICATION,
    "hcoc": _CLASSIFICATION._replace(metrics=_CLASSIFIER_METRICS + _HCOC_METRICS),
    "multilabel": ResultKind(AUPRC, MULTILABEL_METRICS, (), "multilabel"),
    "segmentation": ResultKind(
        TOP1_ERROR, (TOP1_ERROR, *_UNSEEN_METRICS), (ACCURACY, MIOU), "segmentation", "labels"
    ),
    "detection": ResultKind(AP.at(0), GUARANTEE_METRICS, _BOX_METRICS, "detection", "objects"),
}


@functools.cache
def built_in_metrics(kind: str, num_levels: int) -> Mapping[str, Metric]:
    """By key, all the metrics that a result of this kind can have.

    >>> built_in_metrics("detection", 2)["level1/tide/Cls"].better
    'lower'
    """
    of_levels = (x.at(level) for level in range(num_levels) for x in KINDS[kind].level_metrics)
    return {metric.name: metric for metric in (*KINDS[kind].metrics, *of_levels)}
