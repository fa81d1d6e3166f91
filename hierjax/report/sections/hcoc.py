"""The section on a fitted HCOC tree: its rules, its risk and its nodes."""

from functools import partial

from hierjax.evaluation.registry import RULE_METRICS
from hierjax.evaluation.results import Results
from hierjax.report.blocks import Listing, Plot, Rows, TextTable
from hierjax.report.formatting import count_of, format_number
from hierjax.report.metric_tables import headings, metric_table
from hierjax.report.named import NamedResults
from hierjax.report.plots.hcoc_tree import MAX_NODES, Node, plot_hcoc_tree, top_nodes
from hierjax.settings.estimators import HCOC_RULES

_MAX_LISTED, _MAX_CLASSES = 400, 100


def hcoc(named: NamedResults) -> Rows:
    trees = {name: results for name, results in named.items() if results.kind == "hcoc"}
    if not trees:
        return
    risks = [_risk_table(results, named.title_suffix(name)) for name, results in trees.items()]
    yield [_rule_table(NamedResults(trees)), *risks]
    for name, results in trees.items():
        suffix = named.title_suffix(name)
        plot = Plot(
            f"The top of the tree{suffix}",
            partial(plot_hcoc_tree, results),
            "A row is a node and marks its classes, so a class marked in two sibling rows is an "
            "overlap. A node in red is not at least weak.",
            size=(5.2, 0.8 + 0.2 * len(top_nodes(results, MAX_NODES))),
            is_fixed=False,
        )
        nodes = Listing(_tree_table(results, suffix), style="tree")
        yield [plot, nodes] if len(results.details["tree"]) > 1 else [nodes]


def _list_classes(node: Node) -> str:
    if node["parent"] is None:
        return "all classes"
    names = [str(name) for name in node["classes"]]
    separator = " " if all(len(name) == 1 for name in names) else ", "
    more = f" +{len(names) - _MAX_CLASSES} more" if len(names) > _MAX_CLASSES else ""
    return separator.join(names[:_MAX_CLASSES]) + more


def _tree_table(results: Results, title_suffix: str) -> TextTable:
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
    header = ["Node and its classes", "K", "Weakness", "Held out", "alpha(K)", ""]
    return TextTable(f"Nodes{title_suffix}", header, rows, caption)


def _rule_table(named: NamedResults) -> TextTable:
    rules, columns = {f"{rule}/": rule for rule in HCOC_RULES}, headings(RULE_METRICS)
    used = dict.fromkeys(results.details["rule"] for results in named.values())
    caption = f"The other metrics are those of {' and '.join(used)}."
    return metric_table("HCOC's evaluation rules", named, columns, caption, ("Rule", rules))


def _risk_table(results: Results, title_suffix: str) -> TextTable:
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
    header = ["Depth", *columns.values()]
    return TextTable(f"Risk at each depth{title_suffix}", header, rows, caption)
