"""`Columns`: a file with a row per example, whatever holds it."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from hierjax import io
from hierjax.errors import InputError
from hierjax.io.predictions.roles import Vocabulary, role_of


@dataclasses.dataclass(frozen=True)
class Request:
    """What is known before a file is opened. None is what the user has not said.

    Attributes:
      is_predicted: Whether predictions are wanted of it, or true labels.
      num_classes: The model's, or else the taxonomy's.
      has_scores: Whether the user has said what kind of scores there are.
      pair_by: The columns of ids.
      label_column: That of the true labels, which a file of predictions may hold too.
      is_subset: Whether labelled examples without a prediction may be left out.
    """

    vocabulary: Vocabulary
    is_predicted: bool
    num_classes: int
    format: str | None = None
    column: str | None = None
    has_header: bool | None = None
    has_scores: bool = False
    pair_by: Sequence[str] = ()
    label_column: str | None = None
    is_subset: bool = False


@dataclasses.dataclass(frozen=True)
class Columns:
    """A file with one row per example.

    Attributes:
      texts: The columns of single values, by heading.
      matrices: Arrays [examples, n] by name, perhaps mapped from disk. A table has at most one.
      header: The headings of a table's matrix.
      order: The list of classes that an archive holds.
      lines: Each row's line, in a text file.
      left_out: What is in none of these.
      layout: That of labelled images, if the file is such.
      doubt: The refusal to raise, if the first row may as well be a header.
    """

    path: str
    request: Request
    texts: dict[str, list[str]]
    matrices: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    header: list[str] | None = None
    order: list[str] | None = None
    lines: Sequence[int] | None = None
    left_out: Sequence[str] = ()
    layout: str = ""
    doubt: InputError | None = None

    def __len__(self) -> int:
        return max([0, *map(len, self.texts.values()), *map(len, self.matrices.values())])

    def where(self, row: int) -> str:
        if self.lines is None:
            return f"{self.path}, row {row} (counting from 0)"
        return f"{self.path}, line {self.lines[row]}"

    def with_role(self, *roles: str) -> list[str]:
        return [heading for heading in self.texts if role_of(heading) in roles]

    def named(self) -> list[str]:
        """The headings that the user named: one, several with commas, or "top" for top_1, ..."""
        name, headings = self.request.column or "", [*self.texts, *self.matrices]
        if not name or name in headings:
            return [name] * bool(name)
        numbered = [heading for heading in headings if heading.rpartition("_")[0] == name]
        table = io.Table(self.path, [], headings)
        if numbered[1:] and numbered[0].endswith(("_0", "_1")):
            return numbered
        return [headings[table.index(part.strip())] for part in name.split(",")]


@dataclasses.dataclass(frozen=True, eq=False)
class Scores:
    """`values` [examples, classes], from the `used` columns of a file, read as `how` says."""

    file: Columns
    used: list[str]
    how: str
    values: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Labels:
    """Names or numbers, true or predicted, from the `used` columns of a file.

    Attributes:
      ranks: A column of labels for each rank, the best first. True labels have one, unless
        `is_several`: then each example's are listed across them, and padded with "".
      again: A column that says the same again, as numbers beside names or the reverse.
      rolled_up: For an answer that names a group, the class that stands for that group itself.
      width: That of multi-hot rows without a header, whose labels are column numbers.
    """

    file: Columns
    used: list[str]
    how: str
    ranks: list[list[str]]
    again: list[str] | None = None
    rolled_up: Mapping[str, str] = dataclasses.field(default_factory=dict)
    is_several: bool = False
    width: int = 0


def found_in(headings: Sequence[str]) -> str:
    """The end of a line on how a file was read."""
    if headings in (["array"], ["column 1"]):
        return ""
    return f" in {headings[0]!r}" + f" to {headings[-1]!r}" * (len(headings) > 1)


def failures(file: Columns) -> np.ndarray:
    """For each row, whether the file says that something went wrong with it."""
    flags = [np.array(file.texts[key]) != "" for key in file.with_role("failure")]
    return np.any(flags, axis=0) if flags else np.zeros(len(file), bool)


def is_whole(values: np.ndarray) -> bool:
    return bool(np.all(np.abs(values) < 2**53) and np.all(values == np.round(values)))


def is_ranking(values: np.ndarray) -> bool:
    """Whether every row could be class numbers or names: none twice, but -1 may pad a list."""
    if values.dtype.kind not in "iuf":
        return values.dtype.kind in "SU"
    for _, block in blocks(values):
        if not is_whole(block) or not np.isin(block[block < 0], (-1, -100)).all():
            return False
        rows = np.sort(block, axis=1)
        if ((rows[:, 1:] == rows[:, :-1]) & (rows[:, 1:] >= 0)).any():
            return False
    return True


def blocks(values: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """Runs of rows of a matrix that may not fit in memory."""
    size = max(1, (1 << 20) // values.shape[1])
    for start in range(0, len(values), size):
        yield slice(start, start + size), np.asarray(values[start : start + size])
