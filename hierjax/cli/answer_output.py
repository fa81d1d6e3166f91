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
from hierjax.training.answers import Answer, Named

_CORNERS = ("x0", "y0", "x1", "y1")
_COLOURS = ("#FFD23F", "#5BC0EB", "#9BE564", "#FF8FA3", "#C9A7EB", "#FFA552", "#6FFFE9", "#F2F2F2")


def with_display_names(answers: Sequence[Answer], hierarchy: Hierarchy) -> list[Answer]:
    """For people to read. Files for programs keep the ids, which are unique."""
    shown = dict(zip(hierarchy.names, hierarchy.display_names, strict=True))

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
    answers: Sequence[Answer],
    form: str,
    output: str | None,
    *,
    has_boxes: bool,
    node: str,
    max_nodes: int = 1,
) -> None:
    """Writes to `output` or the screen. `node` heads that column of a table for people."""
    keys = _keys(answers, has_boxes, max_nodes)
    records = [{key: found.get(key) for key in keys} for found in map(_record, answers)]
    header = [column for key in keys for column in (_CORNERS if key == "box" else [key])]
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


def _keys(answers: Sequence[Answer], has_boxes: bool, max_nodes: int) -> list[str]:
    """The fields of a file. Those that every file has come first."""
    keys = ["input", *_ranked("label", 1), *_ranked("node", 1)]
    top_k = max((len(answer.labels) for answer in answers), default=1)
    for kind, count in (("node", max_nodes), ("label", top_k)):
        keys += [key for rank in range(2, count + 1) for key in _ranked(kind, rank)]
    if has_boxes:
        keys.append("box")
    if any(answer.novelty is not None for answer in answers):
        keys += ["unknown", "novelty"]
    if any(answer.error for answer in answers):
        keys.append("error")
    return keys


def _ranked(kind: str, rank: int) -> tuple[str, str]:
    """The fields of a "label" or a "node", and of its probability."""
    name = kind if rank == 1 else f"{kind}_{rank}"
    return name, "probability" if name == "label" else f"{name}_probability"


def _record(answer: Answer) -> dict[str, object]:
    if answer.error:
        return {"input": answer.input, "error": answer.error}
    record: dict[str, object] = {"input": answer.input, "box": _box(answer)}
    if answer.novelty is not None:
        record |= {"unknown": answer.is_unknown, "novelty": round(answer.novelty, 6)}
    for kind, entries in (("label", answer.labels), ("node", answer.nodes)):
        for rank, named in enumerate(entries, start=1):
            record |= zip(
                _ranked(kind, rank), (named.name, round(named.probability, 6)), strict=True
            )
    return record


def _box(answer: Answer) -> list[float]:
    return [round(corner, 1) for corner in answer.box or ()]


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
