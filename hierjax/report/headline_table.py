"""The one table of a summary in the terminal."""

from hierjax.evaluation import registry
from hierjax.report import metric_tables as tables
from hierjax.report.blocks import TextTable
from hierjax.report.named import NamedResults
from hierjax.report.sentences import unseen_way

_LEVEL_METRICS = (registry.ACCURACY, registry.MIOU, registry.AP, registry.AP50, registry.AP75)


def headline_table(named: NamedResults) -> TextTable:
    """A row for each of several results. For one, a row for each level or each kind of input."""
    results = named.baseline
    if len(named) > 1 or results.kind == "multilabel":
        return _of_each_run(named)
    if label := tables.way_labels(named).get(way := unseen_way(results) or ""):
        kinds = {f"{way}{kind}/": kind for kind in registry.INPUT_KINDS}
        columns = tables.headings(registry.OPEN_WORLD_OUTCOMES[:-1])
        return tables.metric_table("", named, f"Inputs, {label}", kinds, columns)
    return tables.level_table("", named, tables.headings(_LEVEL_METRICS))


def _of_each_run(named: NamedResults) -> TextTable:
    metrics = (*registry.HEADLINE_METRICS, registry.AP50.at(0), *named.custom_metrics)
    columns, caption = tables.headings(metrics), ""
    if named.baseline.kind == "multilabel":
        columns |= tables.headings(registry.MULTILABEL_METRICS)
    if accuracy := tables.shared_accuracy(named):
        answers = {x.under("guarantee/"): x.label for x in (registry.EXACT, registry.VAGUE)}
        if unseen_way(named.baseline) == (way := registry.GUARANTEED):
            answers = {
                registry.EXACT.under(f"{way}known/"): "Known, exact",
                registry.PLACED.under(f"{way}unseen/"): "Unseen, placed",
            }
        columns |= {metric: f"{label} % at {accuracy}" for metric, label in answers.items()}
        caption = f"At {accuracy}, the answers are made vaguer until that share of them is right."
    return tables.metric_table("", named, "", {"": ""}, columns, caption)
