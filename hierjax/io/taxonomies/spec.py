"""What a reader of taxonomies is told, and what it gives back."""

import dataclasses
from collections.abc import Sequence

from hierjax.hierarchy.taxonomy import Taxonomy
from hierjax.io.specs import Spec, option
from hierjax.io.table import GivenHeader


@dataclasses.dataclass(frozen=True, kw_only=True)
class TaxonomySpec(Spec):
    """How to read a taxonomy. What the user gives is a spec too, with gaps to be filled.

    Attributes:
      format: A name in `FORMATS`.
      header: The row of the header or title, None if there is none, or "auto" if it is not said.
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


Proposals = dict[TaxonomySpec, str]
"""The specs that fit a file. Each comes with the reason why it needs the user's word, or ""."""


@dataclasses.dataclass
class Reading:
    """A taxonomy, and how it was read.

    Attributes:
      how: The format and the roles of the columns, in a few words.
      left_out: What the file holds beyond the taxonomy.
      fault: What looks like a mistake in the file. Naming the format says that it is none.
      stray: A line that may be a note rather than a class. Known classes make it harmless.
    """

    taxonomy: Taxonomy
    how: str
    left_out: Sequence[str] = ()
    fault: str = ""
    stray: str = ""


def counted(what: str, count: int) -> list[str]:
    """An entry for `left_out`, unless the count is 0."""
    return [f"{what} ({count:,})"] if count else []
