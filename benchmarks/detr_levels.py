"""The paper's table for a detector's raw scores, and the cost of names that are 95% right.

    python -m benchmarks.detr_levels instances_val2017.json detr_val2017.npz

The .npz file has `image_ids`, `boxes` and `probs`. Every interval resamples whole images, and both
sides of a difference get the same resamples.
"""

import argparse
import dataclasses

import numpy as np

from hierjax import calibration
from hierjax.evaluation.bootstrap import percentile_interval, resample
from hierjax.evaluation.detection.average_precision import average_precision
from hierjax.evaluation.detection.coco_files import ScoredLevel
from hierjax.evaluation.detection.coco_metrics import COCO_CAP, tide_errors
from hierjax.evaluation.detection.evaluator import as_results
from hierjax.evaluation.detection.level_map import LevelMap, merge_and_suppress
from hierjax.evaluation.detection.scoring import BoxOptions, Scoring
from hierjax.evaluation.guarantee import AnswerCurve, CalibrationSet
from hierjax.evaluation.results import Results
from hierjax.hierarchy import Hierarchy

ACCURACY, RESAMPLES, SPLITS = 0.95, 200, 2000


def relabelled(levels: list[ScoredLevel], hierarchy: Hierarchy) -> list[ScoredLevel]:
    """The detections of level 0 under the names of their groups."""
    classes, found = np.arange(hierarchy.num_classes), levels[0][1]
    maps = (LevelMap(classes, hierarchy, level) for level in hierarchy.levels)
    return [(truth, x.detections(found)) for (truth, _), x in zip(levels, maps, strict=True)]


def class_error(level: ScoredLevel, copies: np.ndarray) -> float:
    """TIDE's class error on a resample that has image i `copies[i]` times."""
    truth, found = level
    drawn = np.repeat(np.arange(len(copies)), copies)
    images, rows = np.nonzero(drawn[:, None] == truth.images)
    columns = {key: getattr(truth, key)[rows] for key in ("labels", "xywh", "areas", "crowd")}
    truth = dataclasses.replace(truth, images=images, **columns)
    images, rows = np.nonzero(drawn[:, None] == found.images)
    return tide_errors(truth, found.take(rows)._replace(images=images), COCO_CAP)["delta_ap"]["Cls"]


def shown(values: np.ndarray, sign: str = "") -> str:
    """The first value, with the interval of the others."""
    value, (low, high) = 100 * values[0], percentile_interval(100 * values[1:])
    return f"{value:{sign}.1f} ({low:{sign}.1f} to {high:{sign}.1f})"


def print_levels(levels: list[ScoredLevel], hierarchy: Hierarchy) -> None:
    renamed = relabelled(levels, hierarchy)
    merged = [(truth, merge_and_suppress(found)) for truth, found in renamed]
    ways = {"aggregated": levels, "relabelled": renamed, "merged": merged}
    results = {way: as_results(hierarchy, x, COCO_CAP, finished=False) for way, x in ways.items()}
    images = np.arange(len(levels[0][0].image_ids))
    copies = np.vstack([np.ones_like(images), resample(np.asarray, images, resamples=RESAMPLES)])
    for index, level in enumerate(hierarchy.levels):
        print(f"Level {index}, {len(level)} groups")
        draws = {
            way: np.array([
                average_precision(results[way], index, copies.T).mean(axis=0),
                [class_error(ways[way][index], row) for row in copies],
            ])
            for way in list(ways)[: None if index else 1]
        }  # fmt: skip
        for way, (ap, error) in draws.items():
            print(f"  {way}: AP {shown(ap)}, class error {shown(error)}")
            if way != "aggregated":
                ap, error = draws["aggregated"] - draws[way]
                print(f"    aggregation changes AP by {shown(ap, '+')}, error {shown(error, '+')}")


def print_names(results: Results) -> None:
    sample = CalibrationSet.of(results)
    print(f"{len(sample.groups):,} found objects in {sample.size} images")
    for prefix in ("guarantee/", "guarantee/flat/"):
        for key in (prefix + kind for kind in ("exact", "vague", "root", "wrong")):
            low, high = 100 * np.array(results.details["intervals"][key])
            print(f"  {key}: {100 * results.metrics[key]:.1f} ({low:.1f} to {high:.1f})")
    safe, random = AnswerCurve.of(results, sample.counted).safe_thresholds, np.random.default_rng(0)
    print(f"Right names in the other images, over {SPLITS:,} random splits")
    for count in (20, 50, 100):
        shares = []
        for _ in range(SPLITS):
            is_known = random.permutation(sample.size)[sample.groups] < count
            thresholds = [
                calibration.conformal_quantile(safe[is_known], ACCURACY, groups)
                for groups in (count, None)
            ]
            shares.append((safe[~is_known, None] <= thresholds).mean(axis=0))
        means, errors = 100 * np.mean(shares, 0), 100 * np.std(shares, 0) / SPLITS**0.5
        print(
            f"  calibrated on {count} images: {means[0]:.2f} ± {errors[0]:.2f}; "
            f"as if boxes were independent: {means[1]:.2f} ± {errors[1]:.2f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels")
    parser.add_argument("scores")
    args = parser.parse_args()
    detected = Scoring(args.labels, "coco", BoxOptions(), COCO_CAP).read(args.scores)
    print_names(detected.results(COCO_CAP))
    print_levels(detected.levels, detected.hierarchy)


if __name__ == "__main__":
    main()
