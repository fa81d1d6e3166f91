"""The taxonomy that a config names."""

from typing import Any

from hierjax.errors import InputError
from hierjax.io.taxonomies.loading import TaxonomySource
from hierjax.settings.data import HierarchyConfig


def open_taxonomy(settings: HierarchyConfig, fallback: Any = None) -> TaxonomySource:
    """The taxonomy that the settings name, or else the `fallback` that came with the data."""
    if not settings.source and fallback is None:
        raise InputError("Name the taxonomy, with --config.hierarchy.source=FILE.")
    return TaxonomySource(
        settings.source or fallback,
        format=settings.format,
        columns=settings.columns,
        header=settings.header,
    )
