"""The report as one HTML file that needs no network and runs no script."""

import base64
import importlib.resources
import io
import os
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Literal

import jinja2
import matplotlib
import matplotlib.style
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from hierjax import __version__
from hierjax.io.text_files import printable
from hierjax.report.blocks import Plot, Row, Sentences, TextTable, nonempty_rows
from hierjax.report.named import NamedResults, describe
from hierjax.report.sections import sections_of

_LATEX_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        # After a row's \\, LaTeX would read either as an argument.
        "[": "{[}",
        "*": "{*}",
    }
)


def render_page(
    named: NamedResults, title: str, opening: Sequence[str], tables: Sequence[TextTable | Plot]
) -> str:
    """The arguments are those of `write_report`."""
    runs = {name: describe(results) for name, results in named.items()}
    notes = [note for family in named.families() for note in family.notes()]
    summary = nonempty_rows([[Sentences("", opening) if opening else None], tables])
    sections = [("Summary", summary)] if summary else []
    for family in named.families():
        sections += sections_of(family, is_terminal=False)
    return render_sections(title, sections, "Report", runs, notes)


def render_sections(
    title: str,
    sections: Sequence[tuple[str, Sequence[Row]]],
    kind: str,
    runs: Mapping[str, str] | None = None,
    notes: Sequence[str] = (),
) -> str:
    """A page whose footer names its `kind`. `runs` describes each result under the title."""
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: (
            printable(_without_local_folders(value)) if type(value) is str else value
        ),
    )
    environment.filters.update(svg=_svg_url, photo=_photo_url, file=_data_url, latex=latex_lines)
    source = importlib.resources.files("hierjax.report").joinpath("page.html").read_text("utf-8")
    return environment.from_string(source).render(
        title=title, kind=kind, runs=runs or {}, notes=notes, sections=sections, version=__version__
    )


def _without_local_folders(text: str) -> str:
    """A page gets shared, so its messages must not reveal the user's folders."""
    for folder, short in ((os.getcwd(), ""), (os.path.expanduser("~"), f"~{os.sep}")):
        if os.path.dirname(folder) != folder and folder in text:
            text = re.sub(rf"(?<![\w/+=]){re.escape(folder + os.sep)}", short, text)
    return text


def _svg_url(plot: Plot) -> str:
    return _data_url(render_plot(plot, "svg"), "image/svg+xml")


def render_plot(plot: Plot, kind: Literal["svg", "pdf"]) -> bytes:
    """The plot as a file, with the same bytes on every call."""
    # Text stays text, so the browser's fonts draw the scripts that Matplotlib's own lack.
    settings = {"svg.fonttype": "none", "svg.hashsalt": "hierjax", "pdf.fonttype": 42}
    metadata = {"Date" if kind == "svg" else "CreationDate": None}
    with matplotlib.style.context(["default", settings]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(figsize=plot.size, layout="constrained" if plot.is_fixed else None)
        plot.draw(ax=figure.add_subplot())
        file = io.BytesIO()
        crop = None if plot.is_fixed else "tight"
        figure.savefig(file, format=kind, dpi=200, bbox_inches=crop, metadata=metadata)
    return file.getvalue()


def _photo_url(pixels: np.ndarray) -> str:
    jpeg = io.BytesIO()
    Image.fromarray(pixels).save(jpeg, "JPEG", quality=90, subsampling=0)
    return _data_url(jpeg.getvalue(), "image/jpeg")


def _data_url(content: bytes, media_type: str = "application/octet-stream") -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def latex_lines(table: TextTable) -> list[str]:
    """The table for the booktabs package."""

    def cell(text: str, row: int, column: int) -> str:
        text = printable(text).translate(_LATEX_ESCAPES)
        return rf"\textbf{{{text}}}" if (row, column) in table.bold else text

    header, *rows = (
        " & ".join(cell(text, row, column) for column, text in enumerate(texts)) + r" \\"
        for row, texts in enumerate([table.header, *table.rows], -1)
    )
    alignment = ("l" * table.text_columns).ljust(len(table.header), "r")
    opening = rf"\begin{{tabular}}{{{alignment}}}"
    return [opening, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"]
