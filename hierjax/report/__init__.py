"""Results as tables in a terminal and as an HTML page. The plots are in `hierjax.report.plots`."""

from collections.abc import Mapping, Sequence

from hierjax.errors import InputError
from hierjax.evaluation.results import DETAILS, Results
from hierjax.paths import PathLike, as_path, is_remote, write_text
from hierjax.report.blocks import Plot, TextTable
from hierjax.report.csv_files import as_csv, csv_columns
from hierjax.report.named import Log, NamedResults
from hierjax.report.terminal import print_results
from hierjax.storage.atomic import replacing
from hierjax.storage.formats import EVALUATION, REPORT, RUN, SWEEP, owner_of

__all__ = ["print_results", "write_report"]

_SIGNATURE = b"<footer>Report by hierjax"


def write_report(
    path: PathLike,
    named: Results | Mapping[str, Results],
    *,
    logs: Mapping[str, Log] | None = None,
    title: str = "",
    opening: Sequence[str] = (),
    tables: Sequence[TextTable | Plot] = (),
    pictures: bool = True,
) -> None:
    """Writes one HTML file that opens offline.

    Args:
      path: The file to write.
      named: Results by the name to show. Each later one is compared with the first.
      logs: Under the same names, the rows of training logs, as in {"step": 10, "train/loss": 2.3}.
      title: The heading. By default, the names.
      opening: Sentences to put before all else.
      tables: Tables and plots to put after those, such as a sweep's.
      pictures: Whether to show the pictures of examples that the results hold.
    """
    results = NamedResults(named, logs)
    if not pictures:
        results = NamedResults({name: x.without_pictures() for name, x in results.items()}, logs)
    write_text(path, _page(results, title, opening, tables))


def _page(
    named: NamedResults,
    title: str = "",
    opening: Sequence[str] = (),
    tables: Sequence[TextTable | Plot] = (),
) -> str:
    # Only a page needs Matplotlib, which takes a second to load.
    from hierjax.report.html import render_page

    return render_page(named, title, opening, tables)


def check_output(folder: PathLike, names: Sequence[str]) -> None:
    """Refuses a folder in which the results called `names` would replace more than results."""
    top = as_path(folder)
    if not is_remote(top) and (owner := owner_of(top)):
        raise InputError(
            f"{top} is a part of {owner[0]}, {owner[1].noun}. Choose another --output."
        )
    for target in [top, *(top / name for name in names if len(names) > 1)]:
        for kind in (RUN, SWEEP):
            if kind.is_in(target) or (target / kind.document).exists():
                raise InputError(
                    f"{target} is {kind.noun}, with its own report. Choose another --output."
                )
        EVALUATION.check_writable(target, "--output")
    page = top / REPORT
    if page.exists() and not (page.is_file() and _SIGNATURE in page.read_bytes()):
        raise InputError(f"{page} is not a report of hierjax's. Choose another --output.")


def save_evaluation(
    folder: PathLike,
    named: Mapping[str, Results],
    *,
    logs: Mapping[str, Log] | None = None,
) -> None:
    """Writes the metrics, their CSV files and report.html. Several results get a subfolder each."""
    top, page = as_path(folder), _page(NamedResults(named, logs))
    for name, results in named.items():
        files = {f"{DETAILS}/{file}": as_csv(x) for file, x in csv_columns(results).items()}
        if len(named) == 1:
            results.save_with(top, files | {REPORT: page})
        else:
            results.save_with(top / name, files)
    if len(named) > 1:
        with replacing(top, [REPORT], remove=EVALUATION.names) as aside:
            write_text(aside / REPORT, page)
