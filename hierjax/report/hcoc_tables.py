"""The tables of a fitted HCOC tree: its nodes, its rules and its risk."""

from collections.abc import Iterator
from typing import TypedDict

from hierjax.evaluation.registry import RULE_METRICS
from hierjax.evaluation.results import Results
from hierjax.report.blocks import TextTable
from hierjax.report.formatting import count_of, format_number
from hierjax.report.metric_tables import headings, metric_table
from hierjax.report.named import NamedResults
from hierjax.settings.estimators import HCOC_RULES

_MAX_LISTED, _MAX_CLASSES = 400, 100


class Node(TypedDict):
    """An entry of `details["tree"]`."""

    id: int
    name: str
    parent: int | None
    depth: int
    classes: list[str]
    weakness: float
    held_out_weakness: float | None
    threshold: float
    is_weak: bool


def top_nodes(results: Results, limit: int) -> list[Node]:
    """Whole depths from the root down, as many as `limit` nodes allow, in depth-first order."""
    nodes = sorted(results.details["tree"], key=lambda node: node["depth"])
    if len(nodes) > limit:
        whole_depths = [node for node in nodes if node["depth"] < nodes[limit]["depth"]]
        nodes = whole_depths if len(whole_depths) > 1 else nodes[:limit]
    children: dict[int | None, list[Node]] = {}
    for node in nodes:
        children.setdefault(node["parent"], []).append(node)

    def below(parent: int | None) -> Iterator[Node]:
        for node in children.get(parent, []):
            yield node
            yield from below(node["id"])

    return list(below(None))


def _list_classes(node: Node) -> str:
    if node["parent"] is None:
        return "all classes"
    names = [str(name) for name in node["classes"]]
    more = f" +{len(names) - _MAX_CLASSES} more" if len(names) > _MAX_CLASSES else ""
    return (" " if all(len(name) == 1 for name in names) else ", ").join(
        names[:_MAX_CLASSES]
    ) + more


def tree_table(title: str, results: Results) -> TextTable:
    """The tree as an indented list."""
    everything, nodes = results.details["tree"], top_nodes(results, _MAX_LISTED)
    last_child = {node["parent"]: node["id"] for node in nodes}
    stems: dict[int, str] = {}
    rows = []
    for node in nodes:
        branch, stems[node["id"]] = "", ""
        if node["parent"] is not None:
            stem, is_last = stems[node["parent"]], last_child[node["parent"]] == node["id"]
            branch = stem + ("└─ " if is_last else "├─ ")
            stems[node["id"]] = stem + ("   " if is_last else "│  ")
        rows.append(
            [
                f"{branch}{node['name']}: {_list_classes(node)}",
                str(len(node["classes"])),
                f"{node['weakness']:.3f}",
                format_number(node["held_out_weakness"], ".3f"),
                f"{node['threshold']:.3f}",
                "" if node["is_weak"] else "fails",
            ]
        )
    failing = sum(not node["is_weak"] for node in everything)
    caption = (
        "Weakness is the mean probability that a node gives its worst class when that class is "
        "true: on its training rows, where it must exceed alpha(K), and on the held-out ones. "
        f"Of {count_of(len(everything), 'node')}, "
        + (f"{failing:,} did not reach it." if failing else "none falls short.")
    )
    if len(nodes) < len(everything):
        caption += f" The top {len(nodes):,} are listed."
    return TextTable(
        title, ["Node and its classes", "K", "Weakness", "Held out", "alpha(K)", ""], rows, caption
    )


def rule_table(named: NamedResults) -> TextTable:
    rules, columns = {f"{rule}/": rule for rule in HCOC_RULES}, headings(RULE_METRICS)
    used = dict.fromkeys(results.details["rule"] for results in named.values())
    caption = f"The other metrics are those of {' and '.join(used)}."
    return metric_table("HCOC's evaluation rules", named, "Rule", rules, columns, caption)


def risk_table(title: str, results: Results) -> TextTable:
    columns = {"risk": "Held-out risk", "left": "Left side", "right": "Right side"}
    columns |= {"held_out_left": "Left, held out", "held_out_right": "Right, held out"}
    rows = [
        [str(row["depth"]), *(format_number(row[key], ".4f") for key in columns)]
        for row in results.details["risk"]
    ]
    caption = (
        "The squared-error risk of the tree cut at each depth, beside the two sides of HCOC's risk "
        "inequality on the training rows and the held-out ones. A greater left side does not by "
        "itself guarantee a lower risk."
    )
    return TextTable(title, ["Depth", *columns.values()], rows, caption)
