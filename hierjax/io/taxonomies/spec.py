"""What passes between the proposers, the readers and the loader of taxonomies."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from hierjax.hierarchy.taxonomy import Taxonomy
from hierjax.io.specs import Spec, option
from hierjax.io.tabular.grid import GivenHeader


@dataclasses.dataclass(frozen=True, kw_only=True)
class TaxonomySpec(Spec):
    """How to read a taxonomy. What the user gives is a spec too, with gaps to be filled.

    Attributes:
      format: A name in `FORMATS`.
      header: The row of the header or title, None if there is none, or "auto" if it is not given.
      columns: The ranks from the top down, and other columns as `ROLE=COLUMN`.
    """

    format: str = option(
        python="format", flag="--hierarchy-format", setting="hierarchy.format", default=""
    )
    header: GivenHeader = option(  # noqa: RUF009
        python="header", flag="--header", setting="hierarchy.header", default="auto"
    )
    columns: tuple[str, ...] = option(
        python="columns", flag="--columns", setting="hierarchy.columns", default=()
    )

    def spellings(self, field: dataclasses.Field) -> dict:
        return {} if field.name == "header" and self.header == "auto" else super().spellings(field)


class Proposal(NamedTuple):
    """The fields of a spec that may fit a file, and how far it can be trusted.

    Attributes:
      doubt: Why the user must confirm this reading, if so.
      is_weak: Whether its signature may be a coincidence, so that other formats are tried too.
    """

    format: str
    columns: tuple[str, ...] = ()
    header: GivenHeader = None
    doubt: str = ""
    is_weak: bool = False

    @property
    def spec(self) -> TaxonomySpec:
        return TaxonomySpec(format=self.format, header=self.header, columns=self.columns)


@dataclasses.dataclass
class Reading:
    """A taxonomy, and how it was read.

    Attributes:
      how: The format and the roles of the columns, in a few words.
      left_out: What the file holds beyond the taxonomy.
      fault: What looks like a mistake in the file. It is accepted if the user names the format.
      stray: A line that may be a note rather than a class. It is harmless if the classes are known.
    """

    taxonomy: Taxonomy
    how: str
    left_out: Sequence[str] = ()
    fault: str = ""
    stray: str = ""


def counted(what: str, count: int) -> list[str]:
    """An entry for `left_out`, unless the count is 0."""
    return [f"{what} ({count:,})"] if count else []
