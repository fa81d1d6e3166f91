"""`hierjax show`: how a taxonomy is read."""

import argparse
import warnings

from hierjax.cli import taxonomy_flags
from hierjax.errors import InputError, InputWarning
from hierjax.hierarchy.inspection import oddities
from hierjax.io.taxonomies.column_roles import ROLES
from hierjax.io.taxonomies.loading import load_hierarchy
from hierjax.io.taxonomies.readers import BUILTINS, FORMATS
from hierjax.io.text_files import printable

_MIN_LINES = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="FILE", help=f"a taxonomy, or {', '.join(BUILTINS)}")
    parser.add_argument("--classes", help="a file that lists the classes, or 'sorted' or 'file'")
    taxonomy_flags.add_arguments(parser)
    parser.add_argument("--node", help="show the tree under this node")
    parser.add_argument("--lines", type=int, default=60, help="fold the tree to this many lines")
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    formats = (f"  {name:12}  {entry.signature}" for name, entry in FORMATS.items())
    roles = f"roles of columns, as in --columns family,genus,id=code:\n  {', '.join(ROLES)}"
    parser.epilog = "\n".join(["formats:", *formats, "", roles])


def run(args: argparse.Namespace) -> None:
    from hierjax.report.formatting import count_of
    from hierjax.report.hierarchy_text import shape_lines, tree_lines

    if args.lines < _MIN_LINES:
        raise InputError(f"--lines must be at least {_MIN_LINES}.")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", InputWarning)
        hierarchy = load_hierarchy(
            args.source, classes=args.classes, cut=args.cut, **taxonomy_flags.given(args)
        )
        top = hierarchy.root if args.node is None else hierarchy.index(args.node)

    tree = list(tree_lines(hierarchy, top=top, max_lines=args.lines))
    counts = (
        count_of(hierarchy.num_classes, "class"),
        count_of(hierarchy.num_nodes - hierarchy.num_classes, "inner node"),
        count_of(len(hierarchy.levels), "level"),
    )
    print(f"A {'tree' if hierarchy.is_tree else 'DAG'} with {', '.join(counts)}\n")
    print(*tree, sep="\n")
    if any(line.endswith((" folded)", " more")) for line in tree):
        print("Unfold it with --node NAME or --lines N.")
    print("", *shape_lines(hierarchy), sep="\n")
    notes = [str(warning.message) for warning in caught]
    if not hierarchy._graph.is_ordered:
        notes.append("It has no class order, so another model's scores need --classes.")
    if notes := [*notes, *oddities(hierarchy)]:
        print("\nWorth a look:", *(f"- {printable(note)}" for note in notes), sep="\n")
