"""What the page shows for each kind of result, and in which order."""

import io
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from hierjax.evaluation.confusions import (
    MAX_GROUPS,
    PICTURES_PER_CONFUSION,
    costliest_confusions,
    readable_level,
)
from hierjax.evaluation.nodes import node_figures
from hierjax.evaluation.results import Results
from hierjax.io.paths import relative_path
from hierjax.report import plots, tables
from hierjax.report.blocks import Bars, Block, Downloads, Fold, Gallery, Listing, Plot, Row
from hierjax.report.cells import TextTable, level_name
from hierjax.report.differences import comparisons_of, difference_tables
from hierjax.report.hcoc_tree import risk_table, rule_table, top_nodes, tree_table
from hierjax.report.named import Named, by_family, num_levels
from hierjax.report.opening import opening
from hierjax.report.plots.classification import draw_precision_recall
from hierjax.report.plots.hcoc import MAX_NODES
from hierjax.report.plots.levels import draw_differences, level_metric
from hierjax.report.plots.training import in_words
from hierjax.report.sheets import as_csv, sheets_of
from hierjax.report.taxonomy import MAX_LINES, TaxonomyView, shade_step, with_shaded_error

Logs = Mapping[str, Sequence[Mapping[str, Any]]]
Section = tuple[str, list[Row]]
Rows = Iterable[Iterable[Block]]

_MAX_CURVES = 6
_CLASSES_LISTED = 1000
# A larger file is zipped. The page holds this much of each kind, shared among its results.
_PLAIN_BYTES, _FILE_BYTES, _FILE_ROWS = 100_000, 600_000, 200_000


def sections_of(named: Named, logs: Logs) -> list[Section]:
    """Each heading with the rows of blocks under it. Nothing empty is left in."""
    sections: list[tuple[str, Rows]] = []
    for number, family in enumerate(by_family(named)):
        kind, own = next(iter(family.values())).kind, Listing(tables.own_metrics_table(family))
        sections += [
            ("In short", [[*opening(family), *_bars(family)]]),
            ("Differences", [_differences(family)]),
            ("Taxonomy", _folded(dict(_taxonomies(family, f"node-{number}")))),
        ]
        if kind == "detection":
            precision, recall, errors = map(Listing, tables.detection_tables(family))
            overview = Listing(tables.level_table(family, "AP")) if len(family) > 1 else precision
            by_level = Plot("AP at each level", partial(plots.plot_levels, family))
            sections += [
                ("Worst mistakes", _folded({name: [_gallery(x)] for name, x in family.items()})),
                ("Average precision", [[overview, by_level]]),
                ("Detection errors", [_error_plots(family)]),
                ("Every level in full", [[precision] * (len(family) > 1) + [errors, recall]]),
            ]
        elif kind in tables.SUMMARY_KINDS:
            figures = [*map(Listing, tables.summary_tables(family)), own, *_recall_curve(family)]
            sections.append(("Figures", [figures]))
        else:
            sections += [
                ("Confusions", _folded({name: [_confusions(x)] for name, x in family.items()})),
                ("Accuracy and severity", [*_severity(family), [own]]),
                ("Vaguer answers", [map(Listing, tables.answer_tables(family))]),
                ("HCOC", _hcoc(family)),
            ]
    sections += [
        ("Training", [_training(logs)]),
        ("What was scored", _folded({name: _origin(x) for name, x in named.items()})),
    ]
    return [(heading, filled) for heading, rows in sections if (filled := _filled(rows))]


def _filled(rows: Rows) -> list[Row]:
    kept = ([x for x in row if not isinstance(x, Listing) or x.table.rows] for row in rows)
    return list(filter(None, kept))


def _folded(by_name: Mapping[str, Rows]) -> list[Row]:
    """One result's rows as they are. Of several, each folds away, and the first is open."""
    filled = {name: _filled(rows) for name, rows in by_name.items()}
    if len(filled) == 1:
        return next(iter(filled.values()))
    folds = [(name, rows) for name, rows in filled.items() if rows]
    return [[Fold(name, rows, place == 0)] for place, (name, rows) in enumerate(folds)]


def _bars(named: Named) -> Iterator[Block]:
    accuracy = tables.shared_accuracy(named)
    ways = {"guarantee/": "with the hierarchy", "guarantee/flat/": "without"}
    if len(named) > 1 or max(map(num_levels, named.values())) == 1:
        ways = {"guarantee/": ""}
    shares = []
    for name, results in named.items():
        for prefix, way in ways.items() if "guarantee/accuracy" in results.metrics else ():
            exact, vague, root, wrong = (results.metrics[prefix + key] for key in tables.KINDS)
            shares.append((way or name, (exact, vague - root, root, wrong)))
    if shares and accuracy:
        yield Bars(f"Answers that are right {accuracy} of the time, %", shares, tables.HELD_OUT)


def _taxonomies(named: Named, prefix: str) -> Iterator[tuple[str, Rows]]:
    figures = {
        name: with_shaded_error(results, x)
        for name, results in named.items()
        if (x := node_figures(results))
    }
    room = MAX_LINES
    for place, (name, own) in enumerate(figures.items()):
        results = named[name]
        view = TaxonomyView(results, own, shade_step(figures.values()), f"{prefix}-{place}-")
        picture, lists = view.picture(), list[Block]()
        room -= len(results.hierarchy.edges)
        if room >= 0 or place == 0:
            classes = tables.class_table(results, own, count=_CLASSES_LISTED // len(named))
            lists += [view.outline(), Listing(classes, style="long")]
        yield name, [[picture] * bool(picture.rows), lists, [_downloads(results, len(named))]]


def _downloads(results: Results, sharing: int) -> Downloads:
    files = []
    for name, columns in sheets_of(results).items():
        rows = len(next(iter(columns.values())))
        content = as_csv(columns).encode() if rows * sharing <= _FILE_ROWS else None
        shown = name
        if content and len(content) * sharing > _PLAIN_BYTES:
            with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
                archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
            fits = packed.tell() * sharing <= _FILE_BYTES
            shown, content = (f"{name}.zip", packed.getvalue()) if fits else (name, None)
        files.append((shown, f"{rows:,} rows", content))
    return Downloads(files)


def _gallery(results: Results) -> Iterator[Block]:
    arrays, names = results.arrays, results.hierarchy.display_names
    pictures, shown = _thumbnails(results), []
    for row in arrays.get("boxes/worst", np.zeros(0, int)).tolist():
        label, answer, score, image = (
            arrays[f"boxes/{key}"][row] for key in ("labels", "predicted", "scores", "images")
        )
        if answer < 0:
            text = f"{names[label]}, missed"
        else:
            text = f"{names[label] if label >= 0 else 'Nothing'} taken for {names[answer]}"
        where = f"image {arrays['images'][image]}" + f", score {score:.2f}" * int(answer >= 0)
        shown.append((pictures.get(row), text, where))
    caption = (
        "The farthest confusions, the surest boxes around no labelled object, and the largest "
        "objects that were missed, once for each pair of classes. Only as many boxes count as "
        "there are objects, so a missed one may have a box with a lower score."
    )
    caption += "" if pictures else " The images were not found; give their folder as --images."
    if shown:
        yield Gallery("Confused, invented and missed", shown, caption)


def _severity(named: Named) -> list[Row]:
    if len(named) == 1:
        levels = [tables.one_results_levels(*named.values())]
    else:
        levels = [tables.level_table(named, key) for key in ("accuracy", "calibration_error")]
    curves: Row = []
    if max(map(num_levels, named.values())) > 1:
        curves += [
            Plot(
                "Accuracy at each level",
                partial(plots.plot_levels, named),
                "Level 0 is the classes, and higher levels group them.",
            ),
            Plot(
                "Mistakes by severity",
                partial(plots.plot_mistakes, named),
                "The bars add up to the error rate.",
            ),
        ]
    if any("curve/thresholds" in results.arrays for results in named.values()):
        caption = (
            "The confident node as its threshold rises; the marker is at 0.5. Information is "
            "log(classes / classes under the node)."
        )
        curves.append(Plot("Operating curve", partial(plots.plot_operating_curve, named), caption))
    return [[*map(Listing, levels), Listing(tables.severity_table(named))], curves]


def _recall_curve(named: Named) -> Iterator[Block]:
    if all("curve/recall" in results.arrays for results in named.values()):
        yield Plot("Precision against recall", partial(draw_precision_recall, named))


def _differences(named: Named) -> Iterator[Block]:
    comparisons = comparisons_of(named)
    if any(f"level1/{level_metric(named)}" in c.differences for c in comparisons.values()):
        yield Plot(
            "Gain at each level",
            partial(draw_differences, named, comparisons),
            f"Against {next(iter(named))}. Bars are 95% intervals.",
        )
    yield from map(Listing, difference_tables(named, comparisons))


def _confusions(results: Results) -> Row:
    level = readable_level(results.hierarchy)
    groups, name = len(results.hierarchy.levels[level]), level_name([results.hierarchy], level)
    caption = "In tree order, on a square-root colour scale. Frames mark siblings."
    if groups > MAX_GROUPS:
        caption = f"The {MAX_GROUPS} of {groups:,} with the most mistakes. {caption}"
    side = float(np.clip(2.4 + 0.115 * groups, 3.6, 6.2))
    draw = partial(plots.plot_confusion, results, level=level)
    title = f"Confusion at level {level}" + f" ({name})" * bool(name)
    picture_of = _thumbnails(results)
    pictures = [
        [
            picture_of[row]
            for row in pair.rows[:PICTURES_PER_CONFUSION].tolist()
            if row in picture_of
        ]
        for pair in (costliest_confusions(results) if picture_of else ())
    ]
    return [
        Plot(title, draw, caption, (side, side), is_fixed=False),
        Listing(tables.confusion_table("Costliest confusions", results, count=10), pictures),
    ]


def _thumbnails(results: Results) -> dict[int, np.ndarray]:
    if "thumbnails" not in results.arrays:
        return {}
    rows, thumbnails = results.arrays["thumbnail_rows"].tolist(), results.arrays["thumbnails"]
    return dict(zip(rows, thumbnails, strict=True))


def _hcoc(named: Named) -> Iterator[Row]:
    def titled(title: str, name: str) -> str:
        return f"{title}: {name}" if len(named) > 1 else title

    trees = {name: results for name, results in named.items() if results.kind == "hcoc"}
    if trees:
        risks = [risk_table(titled("Risk at each depth", n), r) for n, r in trees.items()]
        yield list(map(Listing, [rule_table(trees), *risks]))
    for name, results in trees.items():
        top = Plot(
            titled("The top of the tree", name),
            partial(plots.plot_hcoc_tree, results),
            "A row is a node and marks its classes, so a class marked in two sibling rows is an "
            "overlap. A node in red is not at least weak.",
            size=(5.2, 0.8 + 0.2 * len(top_nodes(results, MAX_NODES))),
            is_fixed=False,
        )
        nodes = tree_table(titled("Nodes", name), results, limit=400, width=1200)
        yield [top, Listing(nodes, style="tree")]


def _error_plots(named: Named) -> Iterator[Block]:
    for key, error in tables.TIDE_ERRORS.items():
        draw = partial(plots.plot_levels, named, metric=f"tide/{key}")
        yield Plot(error, draw, size=(4.0, 2.5))


def _training(logs: Logs) -> Iterator[Block]:
    logged = dict.fromkeys(key for log in logs.values() for row in log for key in row)
    losses = [key for key in logged if key.startswith("train/") and "loss" in key]
    figures = ["top1_error", "mistake_severity", "auprc"]
    figures += ["level0/mIoU", "level0/AP", "level0/AP50", "level1/AP"]
    keys = [*losses[:4], *(f"eval/{figure}" for figure in figures), "train/learning_rate"]

    def has_curve(key: str) -> bool:
        return any(sum(row.get(key) is not None for row in log) > 1 for log in logs.values())

    for key in list(filter(has_curve, keys))[:_MAX_CURVES]:
        yield Plot(in_words(key), partial(plots.plot_training, logs, key=key), size=(4.0, 2.5))


def _origin(results: Results) -> list[Row]:
    def facts(key: str) -> Listing:
        rows = [(name, relative_path(x)) for name, x in results.details.get(key, {}).items()]
        return Listing(TextTable("", (), rows, "", 2), style="facts")

    scored, settings = facts("scored"), facts("settings")
    return [[scored], [Fold("Settings", [[settings]])] * bool(settings.table.rows)]
