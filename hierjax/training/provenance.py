"""Records in `Results` which run and which examples they are of."""

import json
import os

import numpy as np

from hierjax.config.common import RunConfig
from hierjax.config.stored import as_json
from hierjax.data.holdout.partition import Partition
from hierjax.evaluation.guarantee import add_guarantee
from hierjax.evaluation.open_world import NOTABLE_SHARE
from hierjax.evaluation.results import Results
from hierjax.settings.schema import settings
from hierjax.training.run_folder import RunFolder
from hierjax.unknown import AnyModel, UnknownModel


def add_partition(results: Results, partition: Partition, unknown: AnyModel | None) -> None:
    """Records which examples were scored, so that intervals and comparisons can respect groups.

    Without a fitted model of `unknown` classes, the guarantee counts unseen inputs as wrong.
    """
    arrays, is_modelled = results.arrays, isinstance(unknown, UnknownModel)
    results.notes += partition.notes
    results.details |= {
        "examples_digest": partition.digest or None,
        "unseen_share": 0.0 if is_modelled else partition.unseen_share,
    }
    rows = np.argsort(partition.evaluation)  # A detector's images are scored in the data's order.
    if "indices" in arrays:  # A hold-out's examples are known by their position in the data.
        rows = arrays["indices"]
        arrays["ids"] = partition.evaluation[rows]
    if results.probabilities:
        results.probabilities["ids"] = partition.evaluation[results.probabilities["ids"]]
    distinct, groups = np.unique(partition.groups[rows], return_inverse=True)
    if len(distinct) < len(rows):
        arrays["groups"] = groups.astype(np.int32)
    if partition.is_copy.any():
        arrays["is_copy"] = partition.is_copy[rows]
    if "steps/rows" in arrays and ({"groups", "is_copy"} & arrays.keys() or partition.unseen_share):
        add_guarantee(results, results.details["accuracy"])
    if partition.unseen_share >= NOTABLE_SHARE and "level0/accuracy" in results.metrics:
        overall = (1 - partition.unseen_share) * results.metrics["level0/accuracy"]
        results.metrics |= {"unseen_share": partition.unseen_share, "accuracy_with_unseen": overall}
        how = "Answers allow for those" if is_modelled else "The guarantee counts those as wrong"
        results.notes.append(
            f"{partition.unseen_share:.1%} of the examples are the only one of their class, so "
            f"about as many new inputs will be of unseen classes. {how}. With them, expect an "
            f"accuracy of {overall:.1%}; the other metrics are for known classes."
        )


def describe_run(results: Results, folder: RunFolder, config: RunConfig, step: int | None) -> None:
    """Records the run, the checkpoint and the settings that the results are of."""
    sources = ("dataset", "eval_split")
    named = (x for x in settings(config) if x.rules.path or x.path[-1] in sources)
    scored = {
        "Run": os.fspath(folder.path),
        **({} if step is None else {"Checkpoint": f"step {step:,}"}),
        **{item.name: item.value for item in named if item.value and isinstance(item.value, str)},
    }
    results.record_origin(scored, settings_of(config))
    results.details["step"] = step
    if accepted := folder.read_run().accepted_changes:
        results.notes.append(f"The run was changed during training: {'; '.join(accepted)}.")
    if not config.pictures:
        results.arrays = results.without_pictures().arrays


def settings_of(config: RunConfig) -> dict[str, str]:
    """Every setting as text, by its dotted name."""
    values = {item.name: as_json(item.value) for item in settings(config)}
    return {name: x if isinstance(x, str) else json.dumps(x) for name, x in values.items()}
