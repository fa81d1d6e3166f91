"""Results as tables in a terminal and as an HTML page. The plots are in `hierjax.report.plots`."""

from collections.abc import Mapping, Sequence
from typing import Any

from hierjax.errors import InputError
from hierjax.evaluation.results import DETAILS, Results
from hierjax.io import PathLike, as_path, is_remote, write_text
from hierjax.report.cells import TextTable
from hierjax.report.named import as_named
from hierjax.report.sheets import as_csv, sheets_of
from hierjax.report.terminal import print_results
from hierjax.storage.folder import replacing
from hierjax.storage.formats import EVALUATION, REPORT, RUN, SWEEP, owner_of

__all__ = ["print_results", "write_report"]

_SIGNATURE = b"<footer>Report by hierjax"


def write_report(
    path: PathLike,
    named: Results | Mapping[str, Results],
    *,
    logs: Mapping[str, Sequence[Mapping[str, Any]]] | None = None,
    title: str = "",
    opening: Sequence[str] = (),
    tables: Sequence[TextTable] = (),
    pictures: bool = True,
) -> None:
    """Writes one HTML file that opens offline.

    Args:
      path: The file to write.
      named: Results by the name to show. Each later one is compared with the first.
      logs: Under the same names, the rows of training logs, as in {"step": 10, "train/loss": 2.3}.
      title: The heading. By default, the names.
      opening: Sentences to put before all else.
      tables: Tables to put after those, such as a sweep's.
      pictures: Whether to show the pictures of examples that the results hold.
    """
    named = as_named(named)
    shown = named if pictures else {name: x.without_pictures() for name, x in named.items()}
    write_text(path, _page(shown, logs or {}, title, opening, tables))


def _page(named: Mapping[str, Results], logs: Mapping[str, Any], *lead: Any) -> str:
    # Only a page needs Matplotlib, which takes a second to load.
    from hierjax.report.page import render_page

    return render_page(named, logs, *lead)


def check_output(folder: PathLike, names: Sequence[str]) -> None:
    """Refuses a folder in which the results called `names` would replace more than results."""
    top = as_path(folder)
    if not is_remote(top) and (owner := owner_of(top)):
        raise InputError(
            f"{top} is a part of {owner[0]}, {owner[1].noun}. Choose another --output."
        )
    for place in [top, *(top / name for name in names if names[1:])]:
        for kind in (RUN, SWEEP):
            if kind.is_in(place) or (place / kind.document).exists():
                raise InputError(
                    f"{place} is {kind.noun}, with its own report. Choose another --output."
                )
        EVALUATION.check_writable(place, "--output")
    page = top / REPORT
    if page.exists() and not (page.is_file() and _SIGNATURE in page.read_bytes()):
        raise InputError(f"{page} is not a report of hierjax's. Choose another --output.")


def save_evaluation(
    folder: PathLike,
    named: Mapping[str, Results],
    *,
    logs: Mapping[str, Sequence[Mapping[str, Any]]] | None = None,
) -> None:
    """Writes the figures, their CSV files and report.html. Several results get a subfolder each."""
    top, page = as_path(folder), _page(named, logs or {})
    for name, results in named.items():
        sheets = {f"{DETAILS}/{file}": as_csv(x) for file, x in sheets_of(results).items()}
        if len(named) == 1:
            results.save_with(top, sheets | {REPORT: page})
        else:
            results.save_with(top / name, sheets)
    if len(named) > 1:
        with replacing(top, [REPORT], remove=EVALUATION.names) as aside:
            write_text(aside / REPORT, page)
