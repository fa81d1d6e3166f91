"""A run's answers for new inputs, as a table, CSV, JSON or a workbook, or drawn as boxes."""

import dataclasses
import io
import json
import sys
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont
from rich.console import Console

from hierjax.hierarchy import Hierarchy
from hierjax.io import printable, write_bytes, write_csv, write_text, write_xlsx
from hierjax.io.images.image_files import BRIGHTEST, load_image
from hierjax.report.blocks import TextTable
from hierjax.report.terminal import print_table
from hierjax.training.answers import Answer

_FIELDS = ("input", "label", "probability", "node", "node_probability")
_CORNERS = ("x0", "y0", "x1", "y1")
_COLOURS = ("#FFD23F", "#5BC0EB", "#9BE564", "#FF8FA3", "#C9A7EB", "#FFA552", "#6FFFE9", "#F2F2F2")


def with_display_names(answers: Sequence[Answer], hierarchy: Hierarchy) -> list[Answer]:
    """For people to read. Files for programs keep the ids, which are unique."""
    shown = dict(zip(hierarchy.names, hierarchy.display_names, strict=True))
    return [
        dataclasses.replace(a, label=shown.get(a.label, a.label), node=shown.get(a.node, a.node))
        for a in answers
    ]


def write_answers(
    answers: Sequence[Answer], form: str, output: str | None, *, has_boxes: bool, node: str
) -> None:
    """Writes to `output` or the screen. `node` heads that column of a table for people."""
    has_errors = any(answer.error for answer in answers)
    records = [_record(answer, has_boxes, has_errors) for answer in answers]
    header = [*_FIELDS, *(_CORNERS if has_boxes else ()), *(["error"] if has_errors else [])]
    flat = (
        r | dict(zip(_CORNERS, _box(a), strict=False))
        for r, a in zip(records, answers, strict=True)
    )
    rows = [["" if record.get(key) is None else record[key] for key in header] for record in flat]
    if form == "xlsx" and output:
        write_xlsx(output, header, rows)
        return
    stream = io.StringIO() if output else sys.stdout
    if form == "csv":
        write_csv(stream, header, rows)
    elif form == "json":
        stream.write(json.dumps(records, indent=2) + "\n")
    else:
        # A pipe or a file has no width, and there a row must stay one line.
        console = Console(file=stream, highlight=False, width=None if stream.isatty() else 10_000)
        print_table(_table(answers, has_boxes, node), console)
    if output and isinstance(stream, io.StringIO):
        write_text(output, stream.getvalue())


def _record(a: Answer, has_boxes: bool, has_errors: bool) -> dict[str, object]:
    verdict = a.label, round(a.probability, 6), a.node, round(a.node_probability, 6)
    record: dict[str, object] = dict(
        zip(_FIELDS, (a.input, *([None] * 4 if a.error else verdict)), strict=True)
    )
    if has_boxes:
        record["box"] = _box(a) or None
    return record | {"error": a.error or None} if has_errors else record


def _box(answer: Answer) -> list[float]:
    return [round(corner, 1) for corner in answer.box or ()]


def _table(answers: Sequence[Answer], has_boxes: bool, node: str) -> TextTable:
    header = ["Input", "Best class", node, *(["Box"] if has_boxes else [])]
    rows = [
        [a.input, f"{a.probability:.2f} {a.label}", f"{a.node_probability:.2f} {a.node}"]
        + ([" ".join(f"{corner:.0f}" for corner in a.box)] if a.box else [])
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
