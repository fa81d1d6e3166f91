"""Opens whatever the user names as a taxonomy, as a grid of cells or a document."""

import dataclasses
import itertools
import os
import re
from collections.abc import Iterable, Mapping
from typing import Protocol, runtime_checkable

from hierjax.errors import InputError
from hierjax.hierarchy import saved
from hierjax.hierarchy.taxonomy import MAX_ROWS, as_name
from hierjax.io.documents import read_json, read_yaml
from hierjax.io.tabular.grid import Grid
from hierjax.io.tabular.rows import UNREAD_SUFFIXES
from hierjax.io.tabular.workbooks import WORKBOOK_SUFFIXES
from hierjax.io.taxonomies import json_tables
from hierjax.io.taxonomies.column_roles import Body, Layout
from hierjax.io.taxonomies.line_splitting import Lines, split_lines
from hierjax.io.taxonomies.spec import TaxonomySpec
from hierjax.io.text_files import filled_lines, open_text
from hierjax.paths import suffix_of

# A table may start with a name such as [red], so a bracket alone is no sign of JSON.
_JSON_START = re.compile(r"""\s*(\{\s*["']|\[\s*[{\["])""")
_FOOTER = re.compile(r'"?(sources?|notes?): |\(\d+ rows\)$', re.IGNORECASE)
_NOT_READ = {
    **dict.fromkeys((".pkl", ".pickle", ".pt"), "a pickle, which is never loaded"),
    **dict.fromkeys((".xml", ".owl", ".rdf", ".ttl"), "XML or RDF, which is not read"),
    **dict.fromkeys((".py", ".pl", ".toml", ".ini"), "code or settings, which are not read"),
    **dict.fromkeys((".dot", ".gv", ".nex", ".nexus"), "Graphviz or NEXUS, which is not read"),
}


@runtime_checkable
class NetworkXGraph(Protocol):
    def is_directed(self) -> bool: ...
    def nodes(self, data: bool) -> Iterable[tuple[object, Mapping[str, object]]]: ...
    def edges(self) -> Iterable[tuple[object, object]]: ...


@dataclasses.dataclass(frozen=True)
class Source:
    """A taxonomy before its spec is known.

    Attributes:
      lines: The number and text of a file's lines that are not blank.
      document: Parsed JSON or YAML without the fields around its taxonomy, or a NetworkX graph.
      format: The format of a document, if its keys or the user have settled that.
      grid: The cells, if the source can be seen as a table.
      mark: The pattern of what was typed between the names of a line, such as an arrow.
      left_out: The fields around a document's taxonomy, or a note below a text.
    """

    path: str
    lines: Lines = ()
    document: object = None
    format: str = ""
    grid: Grid | None = None
    mark: str = ""
    left_out: list[str] = dataclasses.field(default_factory=list)
    _bodies: dict[int | None, Body] = dataclasses.field(default_factory=dict)

    def body(self, header: int | None) -> Body:
        assert self.grid, "Only a table has a body."
        if header not in self._bodies:
            self._bodies[header] = Body.of(self.grid, header)
        return self._bodies[header]

    def layout(self, spec: TaxonomySpec) -> Layout:
        """The columns that a complete spec names."""
        assert spec.header != "auto"
        return self.body(spec.header).layout(spec.columns)


def open_source(given: object, spec: TaxonomySpec) -> Source:
    """Opens a path, a frame, a graph or parsed JSON. `spec` is what the user has stated."""
    if isinstance(given, NetworkXGraph):
        if not given.is_directed():
            raise InputError("The graph is undirected. networkx.bfs_tree(graph, root) directs it.")
        nodes = ([node] for node, _ in given.nodes(data=True))
        rows = (map(as_name, row) for row in itertools.chain(nodes, given.edges()))
        return Source("The graph", document=given, grid=Grid.of_rows("The graph", rows))
    if hasattr(given, "notna") and hasattr(given, "columns"):
        return Source("The frame", grid=Grid.of_frame(given))
    if isinstance(given, Mapping | list | tuple):
        return _open_document("The taxonomy", given, spec)
    if not isinstance(given, str | os.PathLike):
        raise InputError(
            "A taxonomy is a path, a built-in name, a pandas frame, a NetworkX graph or parsed "
            f"JSON, not a {type(given).__name__}."
        )
    path, suffix = os.fspath(given), suffix_of(given)
    if suffix in _NOT_READ:
        raise InputError(
            f"{path} is {_NOT_READ[suffix]}. Save its edges as CSV, with the header parent,child."
        )
    if suffix in (".yaml", ".yml"):
        return _open_document(path, read_yaml(path), spec)
    if suffix in (*WORKBOOK_SUFFIXES, ".parquet", *UNREAD_SUFFIXES):
        grid = Grid.open(path)
        lines = _checked(path, ((line, "\t".join(cells)) for line, cells in grid.stream()))
        return Source(path, () if grid.is_named else lines, grid=grid)
    with open_text(path) as text:
        is_json = suffix in (".json", ".jsonl", ".ndjson") or _JSON_START.match(text.read(200))
    if is_json or spec.format in ("nested", "categories", "audioset", "mapping"):
        return _open_document(path, read_json(path, unique_keys=True), spec)
    return _open_text(path, spec.format)


def _open_document(path: str, document: object, spec: TaxonomySpec) -> Source:
    if not isinstance(document, Mapping | list | tuple) or not document:
        raise InputError("The taxonomy is empty, or holds no list or mapping.")
    if spec.format == "nested" or saved.is_saved(document):
        return Source(path, document=document, format=spec.format)
    content, left_out = json_tables.unwrap(document)
    format = spec.format
    if not (format or spec.columns):
        format = json_tables.record_format(content, is_coco="images" in document)
    if format in ("categories", "audioset"):
        return Source(path, document=content, format=format, left_out=left_out)
    grid, nested_fields = json_tables.as_grid(path, content)
    return Source(path, document=content, grid=grid, left_out=left_out + nested_fields)


def _open_text(path: str, format: str) -> Source:
    lines = _checked(path, filled_lines(path, MAX_ROWS + 1))
    *above, (last, note) = lines
    # Where the other lines have colons too, "note: x" is an entry like them.
    if not (above and _FOOTER.match(note)) or any(": " in text for _, text in above[1:] or above):
        grid, mark = split_lines(path, lines, format)
        return Source(path, lines, grid=grid, mark=mark)
    whole, mark = split_lines(path, above, format)
    grid = dataclasses.replace(whole, stream=lambda: (x for x in whole.stream() if x.line != last))
    return Source(path, above, grid=grid, mark=mark, left_out=[f"line {last} ({note:.40})"])


def _checked(path: str, stream: Iterable[tuple[int, str]]) -> Lines:
    lines = list(itertools.islice(stream, MAX_ROWS + 1))
    if not lines:
        raise InputError(f"{path} is empty.")
    if len(lines) > MAX_ROWS:
        raise InputError(f"The taxonomy has more than the limit of {MAX_ROWS:,} rows.")
    return lines
