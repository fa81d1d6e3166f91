"""A run's answers for new inputs, as a table, CSV, JSON or a workbook, or drawn as boxes."""

import contextlib
import dataclasses
import io
import itertools
import json
import sys
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from rich.console import Console

from hierjax.hierarchy import Hierarchy
from hierjax.io.images.image_files import BRIGHTEST, load_image
from hierjax.io.tabular.rows import write_csv
from hierjax.io.tabular.workbooks import write_xlsx
from hierjax.io.text_files import printable
from hierjax.paths import write_bytes, writing
from hierjax.report.blocks import TextTable
from hierjax.report.terminal import print_table
from hierjax.training.answers import Answer, Answers, Named, Ranked

_CORNERS = ("x0", "y0", "x1", "y1")
_COLOURS = ("#FFD23F", "#5BC0EB", "#9BE564", "#FF8FA3", "#C9A7EB", "#FFA552", "#6FFFE9", "#F2F2F2")


def with_display_names(answers: Sequence[Answer], hierarchy: Hierarchy) -> list[Answer]:
    """For people to read. Files for programs keep the ids, which are unique."""
    shown = dict(zip(hierarchy.names, hierarchy.display_names, strict=True))
    if (
        any(answer.box for answer in answers)
        and shown[root := hierarchy.names[hierarchy.root]] == "root"
    ):
        shown[root] = "some object"

    def readable(named: Named) -> Named:
        name = shown.get(named.name, named.name)
        if named.is_unknown:
            is_root = named.name == hierarchy.names[hierarchy.root]
            name = "none of these" if is_root else f"{name} (perhaps a new kind)"
        return named._replace(name=name)

    return [
        dataclasses.replace(
            answer,
            label=readable(answer.labels[0]).name,
            node=readable(answer.nodes[0]).name,
            other_labels=tuple(map(readable, answer.other_labels)),
            other_nodes=tuple(map(readable, answer.other_nodes)),
        )
        for answer in answers
    ]


def write_answers(
    batches: Iterable[Answers],
    form: str,
    output: str | None,
    *,
    has_boxes: bool,
    max_nodes: int = 1,
) -> None:
    """Writes a file for programs to `output` or the screen. Text is written batch by batch."""
    parts = (_columns(batch, has_boxes, max_nodes, is_flat=form != "json") for batch in batches)
    first = next(parts, None) or _columns(Answers.of([]), has_boxes, max_nodes, is_flat=True)
    columns = (part.values() for part in itertools.chain([first], parts))
    rows = itertools.chain.from_iterable(zip(*x, strict=True) for x in columns)
    if form == "xlsx" and output:
        write_xlsx(output, [*first], list(rows))
        return
    with _text_stream(output) as stream:
        if form == "csv":
            write_csv(stream, [*first], rows)
            return
        stream.write("[")
        for number, row in enumerate(rows):
            record = json.dumps(dict(zip(first, row, strict=True)))
            stream.write(f"{',' if number else ''}\n  {record}")
        stream.write("\n]\n")


def print_answers(
    answers: Sequence[Answer], output: str | None, *, has_boxes: bool, node: str
) -> None:
    """Writes a table for people to `output` or the screen. `node` heads that column."""
    with _text_stream(output) as stream:
        # A pipe or a file has no width, and there a row must stay one line.
        console = Console(file=stream, highlight=False, width=None if stream.isatty() else 10_000)
        print_table(_table(answers, has_boxes, node), console)


@contextlib.contextmanager
def _text_stream(output: str | None) -> Iterator[IO[str]]:
    if not output:
        yield sys.stdout
        return
    with writing(output) as file:
        text = io.TextIOWrapper(file, "utf-8", newline="")
        try:
            yield text
        finally:
            text.detach()


def _columns(
    answers: Answers, has_boxes: bool, max_nodes: int, *, is_flat: bool
) -> dict[str, Sequence[object]]:
    """The fields of a file. Those that every file has come first. A flat one has no lists."""
    gap, count = "" if is_flat else None, len(answers.inputs)
    has_failed = np.array([*map(bool, answers.errors)] or np.zeros(count), bool)

    def column(values: np.ndarray, is_absent: np.ndarray = has_failed) -> list[object]:
        cells = values.astype(np.float64).round(6) if values.dtype.kind == "f" else values
        return np.where(is_absent, np.array(gap, object), cells.astype(object)).tolist()

    def ranked(kind: str, entries: Ranked, rank: int) -> dict[str, list[object]]:
        key = kind if rank == 1 else f"{kind}_{rank}"
        keys = key, "probability" if key == "label" else f"{key}_probability"
        if rank > entries.names.shape[1]:
            return dict.fromkeys(keys, [gap] * count)
        names, probabilities = entries.names[:, rank - 1], entries.probabilities[:, rank - 1]
        is_absent = has_failed | np.equal(names, np.array(None))
        return {keys[0]: column(names, is_absent), keys[1]: column(probabilities, is_absent)}

    columns: dict[str, Sequence[object]] = {"input": answers.inputs}
    columns |= ranked("label", answers.labels, 1)
    for rank in range(1, max_nodes + 1):
        columns |= ranked("node", answers.nodes, rank)
    for rank in range(2, answers.labels.names.shape[1] + 1):
        columns |= ranked("label", answers.labels, rank)
    if has_boxes:
        given = answers.boxes or [None] * count
        boxes = [box and [round(corner, 1) for corner in box] for box in given]
        corners = {x: [box[i] if box else gap for box in boxes] for i, x in enumerate(_CORNERS)}
        columns |= corners if is_flat else {"box": boxes}
    if answers.novelty:
        columns["unknown"] = column(answers.nodes.is_unknown[:, 0])
        columns["novelty"] = column(np.array(answers.novelty, float))
    if answers.errors:
        columns["error"] = [error or gap for error in answers.errors]
    return columns


def _table(answers: Sequence[Answer], has_boxes: bool, node: str) -> TextTable:
    def cell(entries: Sequence[Named], separator: str) -> str:
        return separator.join(f"{named.probability:.2f} {named.name}" for named in entries)

    has_novelty = any(answer.novelty is not None for answer in answers)
    header = ["Input", "Best class", node]
    header += ["Box"] if has_boxes else ["Novelty"] if has_novelty else []
    rows = [
        [a.input, cell(a.labels, ", "), cell(a.nodes, ", or ")]
        + ([" ".join(f"{corner:.0f}" for corner in a.box)] if a.box else [])
        + ([] if a.novelty is None else [f"{a.novelty:.2f}"])
        if not a.error
        else [a.input, "(cannot be read)", "", ""][: len(header)]
        for a in answers
    ]
    return TextTable("", header, rows, text_columns=len(header))


def draw_answers(answers: Sequence[Answer], targets: Mapping[str, Path]) -> None:
    """Writes each image that could be read to its target, with its boxes."""
    found: dict[str, list[Answer]] = {name: [] for name in targets}
    for answer in answers:
        found[answer.input].append(answer)
    for name, target in targets.items():
        if any(answer.error for answer in found[name]):
            continue
        encoded = io.BytesIO()
        kind = "PNG" if target.suffix.lower() == ".png" else "JPEG"
        _with_boxes(load_image(name, white_level=BRIGHTEST), found[name]).save(
            encoded, kind, quality=92
        )
        write_bytes(target, encoded.getvalue())


def _with_boxes(image: Image.Image, answers: Sequence[Answer]) -> Image.Image:
    """A copy of the upright image with each box, its confident node and that node's probability."""
    import matplotlib

    canvas = image.convert("RGB")
    pen = ImageDraw.Draw(canvas)
    size = max(10, max(canvas.size) // 60)
    # Pillow's own font has no accents.
    font = ImageFont.truetype(f"{matplotlib.get_data_path()}/fonts/ttf/DejaVuSans.ttf", size)
    boxed = [(a.box, a) for a in sorted(answers, key=lambda a: a.node_probability) if a.box]
    for box, answer in boxed:
        pen.rectangle(box, outline=_colour(answer.node), width=max(2, size // 6))
    # Captions come after all boxes, the most confident last, so that it is never hidden.
    for box, answer in boxed:
        caption = f"{printable(answer.node)} {answer.node_probability:.2f}"
        width, height = pen.textlength(caption, font) + 4, size * 1.25
        x, y = max(0, min(box[0], canvas.width - width)), max(0, box[1] - height)
        pen.rectangle((x, y, x + width, y + height), fill=_colour(answer.node))
        pen.text((x + 2, y + height / 2), caption, fill="black", font=font, anchor="lm")
    return canvas


def _colour(name: str) -> str:
    """The same for a name in every image."""
    return _COLOURS[zlib.crc32(printable(name).encode()) % len(_COLOURS)]
