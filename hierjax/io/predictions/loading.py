"""Reading files of predictions, with their labels or without, and saying how each was read."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from hierjax.errors import InputError
from hierjax.hierarchy.affixes import without_affixes
from hierjax.io.predictions import readers
from hierjax.io.predictions.cell_values import integer
from hierjax.io.predictions.columns import Columns, best_columns
from hierjax.io.predictions.containers import open_columns
from hierjax.io.predictions.headings import role_of
from hierjax.io.predictions.ids import likely_ids, named_ids
from hierjax.io.predictions.pairing import Pairing, pair_rows
from hierjax.io.predictions.proposals import Proposer
from hierjax.io.predictions.readers import Reading
from hierjax.io.predictions.sniffing import Sniffer
from hierjax.io.predictions.spec import FlagSpec, Options
from hierjax.io.predictions.vocabulary import Vocabulary
from hierjax.io.resolve import report_reading, resolve
from hierjax.io.tabular.rows import SAMPLE_ROWS

_PREVIEWED = 4


class Paired(NamedTuple):
    predictions: Reading
    labels: Reading
    pairing: Pairing


class Loader:
    """Reads the files of one command, against one taxonomy."""

    def __init__(self, options: Options) -> None:
        self.options, self.vocabulary = options, Vocabulary(options)

    def paired(self, paths: Sequence[str]) -> list[Paired]:
        """Each file of predictions with the labels, which may lie in one of them."""
        options, vocabulary = self.options, self.vocabulary
        if len(options.classes) not in (0, 1, len(paths)):
            raise InputError("Give --classes once, or once for each --predictions in their order.")
        files = self._open(paths, options.labels)
        lists = vocabulary.class_lists or [()]
        found = [
            self._read(files[x], listed, is_predicted=True)
            for x, listed in zip(paths, itertools.cycle(lists))
        ]
        shared = next((x for x in found if x.file.path == options.labels), None)
        if shared and len(shared.used) == len(shared.file.fields):
            raise InputError(
                f"{options.labels} is given as both predictions and labels, so it needs a column "
                "or an array for each. Call them 'prediction' and 'label'."
            )
        orders = [order for order in [*(x.classes for x in found), *lists] if order]
        file, taken = (shared.file, shared.used) if shared else (files[options.labels], ())
        labels = self._read(file, next(iter(orders), []), is_predicted=False, taken=taken)
        is_hot = labels.spec.format.endswith("-hot") and not file.headers
        is_numbered = (is_hot or labels.spec.numbers.startswith("columns")) and not file.order
        if is_numbered and len({tuple(map(vocabulary.nodes, order)) for order in orders}) > 1:
            raise InputError(
                f"{file.path} holds column numbers, but the headers and --classes give different "
                "orders of columns. Write the labels as names."
            )
        for reading in found:
            self._report([reading, labels] if reading is shared else [reading])
        if not shared:
            self._report([labels])
        return [Paired(x, labels, pair_rows(x, labels, vocabulary)) for x in found]

    def unlabelled(self, path: str) -> Reading:
        """The predictions for examples that have no labels."""
        (file,) = self._open([path]).values()
        found = self._read(file, next(iter(self.vocabulary.class_lists), []), is_predicted=True)
        self._report([found])
        return found

    def _open(self, predictions: Sequence[str], labels: str | None = None) -> dict[str, Columns]:
        """Opens the files, by path, and chooses the taxonomy's reading by their contents."""
        options, vocabulary, variants = self.options, self.vocabulary, {}
        for path in dict.fromkeys(filter(None, [*predictions, labels])):
            given = options.given(is_predicted=path in predictions)
            has_header = options.headers in ("both", f"{given.noun}s") if options.headers else None
            if path == labels and given.is_predicted and options.headers:
                has_header = options.headers != "none"
            variants[path] = open_columns(path, Sniffer(vocabulary, given, has_header))
        files = _choose_headers(variants, predictions, labels)
        vocabulary.resolve_taxonomy(name for file in files for name in self._names_in(file))
        return dict(zip(variants, files, strict=True))

    def _names_in(self, file: Columns) -> Iterator[str]:
        """What may be the names of classes in a file, by which to choose the taxonomy's reading."""
        knows = self.vocabulary.knows
        headers = [without_affixes(names, knows) for names in file.headers.values()]
        texts = [values.ravel() for values in file.fields.values() if values.dtype == object]
        columns: list[Sequence[str] | np.ndarray] = [*headers, file.order, *texts]
        for column in columns:
            if any(map(knows, column[:SAMPLE_ROWS])):
                yield from (name for name in dict.fromkeys(column) if integer(name) is None)

    def _read(
        self, file: Columns, listed: Sequence[str], *, is_predicted: bool, taken: Sequence[str] = ()
    ) -> Reading:
        options, vocabulary = self.options, self.vocabulary
        is_shared = is_predicted and file.path == options.labels
        named = [*(options.pair_by or ()), *((options.label_column or ()) if is_shared else ())]
        taken = [*taken, *(key for name in named for key in file.find(name))]
        given = options.given(is_predicted=is_predicted)
        count = len(file.order or listed or vocabulary.selection.listed)
        specs, doubt = Proposer(file, vocabulary, given, taken, count).specs()
        _, reading = resolve(
            file.path,
            specs,
            functools.partial(readers.read, file, vocabulary=vocabulary, listed=listed),
            preview=self._preview,
            meaning=self._meaning,
            doubt=lambda *_: doubt,
        )
        return dataclasses.replace(reading, ids=likely_ids(reading.file, reading.used, vocabulary))

    def _meaning(self, reading: Reading, count: int | None = None) -> list[list[int]]:
        """Each example's set of labels, or else its best one."""
        if not reading.has_scores:
            return reading.values[:count, : None if reading.is_multilabel else 1].tolist()
        best = best_columns(reading.values[:count])
        return [list(self.vocabulary.nodes(reading.classes[column])) for column in best]

    def _preview(self, reading: Reading) -> str:
        names = self.vocabulary.selection.labels.display_names
        rows = self._meaning(reading, _PREVIEWED)
        shown = ("+".join(names[node] for node in row if node >= 0) or "none" for row in rows)
        is_listed = self.options.classes and reading.spec.numbers == "columns"
        proviso = " (if --classes is in the right order)" if is_listed else ""
        return f"{reading.how}: {', '.join(shown)}, ...{proviso}"

    def _report(self, readings: Sequence[Reading]) -> None:
        file, how = readings[0].file, [reading.how for reading in readings]
        used = [key for reading in readings for key in reading.used]
        columns = named_ids(file, self.options.pair_by or ()) or readings[0].ids
        ids = [x.heading for x in columns if x.heading not in used]
        if ids := [key for key in ids if role_of(key)] or ids:
            how.append("ids in " + ", ".join(map(repr, ids)))
        unused = [
            x for key in file.fields if key not in used + ids for x in file.headers.get(key, [key])
        ]
        report_reading(file.path, "; ".join(how), [*unused, *file.left_out])


def _choose_headers(
    variants: Mapping[str, Sequence[Columns]], predictions: Sequence[str], labels: str | None
) -> Sequence[Columns]:
    """Each file with its first row as a header or not. Files of equal length are preferred."""

    def flag(files: Sequence[Columns]) -> FlagSpec:
        headed = {file.path for file in files if file.has_header}
        of_predictions, of_labels = not headed.isdisjoint(predictions), labels in headed
        if of_predictions:
            return FlagSpec(headers="both" if of_labels else "predictions")
        return FlagSpec(headers="labels" if of_labels else "none")

    def preview(files: Sequence[Columns]) -> str:
        tops = ["below a header" if file.has_header else "no header" for file in files]
        return "; ".join(
            f"{x.path}: {len(x):,} examples, {top}" for x, top in zip(files, tops, strict=True)
        )

    choices = list(itertools.product(*variants.values()))
    choices = [files for files in choices if len(set(map(len, files))) == 1] or choices
    by_flag = {flag(files): files for files in choices}
    return resolve(" with ".join(variants), by_flag, by_flag.__getitem__, preview=preview)[1]
