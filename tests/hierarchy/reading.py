"""Helpers for the tests of taxonomy files."""

import argparse
import shlex

import hierjax as hj
from hierjax.cli import taxonomy_flags
from hierjax.io.resolve import Ambiguous
from hierjax.io.specs import called_by

_PARSER = argparse.ArgumentParser()
taxonomy_flags.add_arguments(_PARSER)


def drawn(hierarchy, node=None):
    """The tree in brackets, by display names: `bird(crow owl) fish(cod)`."""
    below = sorted(
        hierarchy.children(hierarchy.root if node is None else node),
        key=lambda child: min(hierarchy.classes_under(child)),
    )
    text = " ".join(drawn(hierarchy, child) for child in below)
    return text if node is None else hierarchy.display_names[node] + (f"({text})" if text else "")


def readings(path, classes="file", **options):
    """Whether a file is refused, and its hierarchy or else that of each line of printed flags."""
    try:
        with called_by("flag"):
            return False, [hj.load_hierarchy(path, classes=classes, **options)]
    except Ambiguous as error:
        lines = [line for line in str(error).splitlines() if line.startswith("    --")]
    given = (taxonomy_flags.given(_PARSER.parse_args(shlex.split(line))) for line in lines)
    return True, [hj.load_hierarchy(path, classes=classes, **options | flags) for flags in given]
