"""What `config.hierarchy` asks for: a taxonomy, and classes to keep from training."""

from collections.abc import Callable, Sequence

import numpy as np

from hierjax.errors import InputError
from hierjax.hierarchy import Hierarchy, index_of
from hierjax.io.taxonomies.loading import TaxonomySource
from hierjax.io.taxonomies.unseen import withheld_labels
from hierjax.settings.data import HierarchyConfig


def open_taxonomy(settings: HierarchyConfig, fallback: object = None) -> TaxonomySource:
    """The taxonomy that the settings name, or else the `fallback` that came with the data."""
    if not settings.source and fallback is None:
        raise InputError("Name the taxonomy, with --config.hierarchy.source=FILE.")
    return TaxonomySource(
        settings.source or fallback,
        format=settings.format,
        columns=settings.columns,
        header=settings.header,
    )


def withheld_classes(
    settings: HierarchyConfig,
    classes: Sequence[str],
    taxonomy: Callable[[], TaxonomySource | None],
    stored: Hierarchy | None,
    seed: int,
    *,
    is_single_label: bool,
) -> np.ndarray:
    """Whether each class is withheld. A restored run withholds those that `stored` lacks."""
    if not settings.withhold:
        return np.zeros(len(classes), bool)
    if not is_single_label:
        raise InputError("config.hierarchy.withhold needs one label per example.")
    if stored is not None:
        return ~np.array([*map(index_of(stored).knows, classes)])
    return withheld_labels(settings.withhold, classes, taxonomy(), seed)
