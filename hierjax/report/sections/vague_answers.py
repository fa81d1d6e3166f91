"""The sections on answers that may be inner nodes, for known classes and for unseen ones."""

import numpy as np

from hierjax.evaluation import registry
from hierjax.evaluation.intervals import design_effect, wilson_interval
from hierjax.evaluation.nodes import sum_below
from hierjax.evaluation.results import Results
from hierjax.report import guaranteed
from hierjax.report.blocks import Rows, TextTable
from hierjax.report.metric_tables import headings, labels, metric_table
from hierjax.report.named import MAX_DESCRIBED, NamedResults

_MAX_BRANCHES = 50


def vaguer_answers(named: NamedResults) -> Rows:
    is_informative = named.num_levels > 1 and named.has_mistakes
    yield [_outcome_table(named), _hierarchical_scores(named) if is_informative else None]
    yield [
        branch_table(results, named.title_suffix(name))
        for name, results in list(named.items())[:MAX_DESCRIBED]
    ]


def _outcome_table(named: NamedResults) -> TextTable:
    rules = {"answers/": "as given"} if named.has_vague_answers else {}
    rules["confident_node/"], caption = "above 0.5", ""
    if accuracy := named.guaranteed_accuracy:
        rules["guarantee/"], caption = f"right {accuracy}", guaranteed.CAPTION
        if named.num_levels > 1:
            rules["guarantee/flat/"] = f"right {accuracy}, flat"
            caption += " Flat is the best class or the root."
    title, metrics = "Exact, vague and wrong answers, %", [*registry.OUTCOMES, registry.THRESHOLD]
    return metric_table(title, named, labels(metrics), caption, ("Answer", rules))


def _hierarchical_scores(named: NamedResults) -> TextTable:
    rules = {
        "": "as given" if named.has_vague_answers else "best class",
        "confident_node/": "confident node",
        "flat/": "flat",
    }
    columns = headings([*registry.HIERARCHICAL_SCORES, registry.HAURC])
    caption = "The answer's ancestors against the label's."
    if named.has_array("confidence"):
        caption += (
            " The confident node is the most specific one with a probability above 0.5. hAURC is "
            "the area under the share of wrong answers as a rising threshold moves each kind of "
            "answer up the hierarchy. Lower is better."
        )
    return metric_table("Hierarchical scores", named, columns, caption, ("Answer", rules))


def branch_table(results: Results, title_suffix: str = "") -> TextTable | None:
    """The guaranteed answers in each group of the lowest level that has few, the worst first."""
    hierarchy, outcomes = results.hierarchy, guaranteed.outcomes(results)
    if not outcomes.is_wrong.any():
        return None
    examples, exact, vague, wrong = (
        sum_below(results.arrays["labels"], mask, hierarchy) for mask in outcomes
    )
    levels = hierarchy.levels[1:] or hierarchy.levels
    nodes = next((level for level in levels if len(level) <= _MAX_BRANCHES), levels[-1]).nodes
    nodes, effect, rows = nodes[examples[nodes] > 0], design_effect(results), []
    for node in nodes[np.argsort(-wrong[nodes] / examples[nodes], kind="stable")[:_MAX_BRANCHES]]:
        total = examples[node]
        shares = np.array([exact[node], vague[node], wrong[node]]) / total
        low, high = (100 * end for end in wilson_interval(shares[2], total / effect))
        cells = [f"{total:,.0f}", *(f"{100 * x:.1f}" for x in shares), f"[{low:.1f}, {high:.1f}]"]
        rows.append([hierarchy.display_names[node], *cells])
    title = f"Answers at {100 * results.details['accuracy']:g}% in each branch, %{title_suffix}"
    caption = "The promise holds overall, not in each branch."
    if len(rows) < len(nodes):
        caption += f" These are the worst {len(rows)} of {len(nodes):,}."
    header = ["Branch", "Examples", "Exact", "Vague", "Wrong", "95% interval"]
    return TextTable(title, header, rows, caption).if_varied()


def unseen_classes(named: NamedResults) -> Rows:
    yield [_open_world_table(named), _novelty_table(named)]


def _open_world_table(named: NamedResults) -> TextTable:
    rows: dict[str, str] = {}
    for prefix, label in named.open_world_rules.items():
        rows |= {f"{prefix}{kind}/": f"{label}: {kind}" for kind in registry.INPUT_KINDS}
        rows[prefix] = f"{label}: all"
    caption = (
        "An input of an unseen class is placed if the answer is its lowest ancestor that training "
        "knows. A foreign one has none, and is placed by the root. The distance is in edges."
    )
    shares = {results.value(registry.ALLOWED_UNSEEN) for results in named.values()}
    if allowed := " or ".join(f"{share:.1%}" for share in sorted(filter(None, shares))):
        caption += f" The answers allow for {allowed} of unseen inputs."
    elif 0 in shares:
        caption += " Nothing is promised for unseen inputs."
    title, columns = "Known, unseen and foreign inputs, %", labels(registry.OPEN_WORLD_OUTCOMES)
    return metric_table(title, named, columns, caption, ("Answer: inputs", rows))


def _novelty_table(named: NamedResults) -> TextTable:
    kinds = {f"open_world/{kind}/": kind for kind in registry.INPUT_KINDS}
    caption = (
        "By the novelty score or, without one, by the best class's probability. FPR is the share "
        "that passes for known where 95% of the known inputs do."
    )
    title, columns = "Telling them from known inputs, %", labels(registry.NOVELTY_METRICS)
    return metric_table(title, named, columns, caption, ("Inputs", kinds))
