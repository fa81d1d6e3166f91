"""The headings that are known in tables of taxonomies, and which row may be the header.

A heading is known only as a whole. It is a word from these lists, perhaps after qualifiers
(`coarse_label`) and before a suffix (`family_name`, `Tier 2`).
"""

import itertools
import re
from collections.abc import Sequence

from hierjax.io.cells import as_number, column_key
from hierjax.io.rows import Row
from hierjax.io.table import MAX_TITLE_ROWS, Grid, Header, is_comment

LINNAEAN_RANKS = (
    *("domain", "superkingdom", "kingdom", "phylum", "subphylum", "division", "superclass"),
    *("class", "subclass", "infraclass", "superorder", "order", "suborder", "infraorder"),
    *("superfamily", "family", "subfamily", "tribe", "genus", "subgenus", "species", "subspecies"),
)
CLASS_IDS = (
    *("classindex", "classidx", "classid", "labelid", "categoryid", "leafclassid", "index", "idx"),
    *("id", "uuid", "wnid", "mid", "taxonid", "speciescode", "featureid", "otuid", "primarylabel"),
)
NAMES = ("name", "scientificname")

# As eBird, Clements and Darwin Core spell them.
_SPELLINGS = {
    **dict.fromkeys(("sciname", "canonicalname", "latinname"), "scientificname"),
    **dict.fromkeys(("primarycomname", "comname", "englishname", "vernacularname"), "commonname"),
    **{"order1": "order", "familysciname": "family", "parentnameusageid": "parenttaxonid"},
}
_BROAD = "grand|super|parent|coarse|broad|top|main|major"
_NARROW = "sub|child|fine|narrow|leaf|bottom|minor"
_CLASSES = "name|label|class|classes|product|item|intent|member"
_GROUPS = "group|category|categories|type|level|realm|department|section|topic|middle|medium|mid"
_SUFFIX = "(name|label|title|description)?s?"
_KINDS = {
    "parent": rf"parent(taxon|node|term|concept|synset|{_CLASSES}|{_GROUPS})?"
    r"(id|code|key|name|label|index|idx|wnid|uuid)?s?|hypernym|broader|isa|subclassof|ancestry",
    "child": r"child(ren)?(id|code|name)?|hyponym|narrower|node",
    "path": r"(full|category|class|label)?(path|lineage|hierarchy|breadcrumb)s?"
    r"|(gtdb|ncbi)?taxonomy|taxon|ancestors",
    "display": r"displayname|commonname|readable",
    "own rank": r"(taxon)?rank",
    "remark": r"description|definition|notes?|comments?|remarks|synonyms|url|split|fold|count"
    r"|weight|score|confidence|frequency|colou?r|file(name)?|image(id)?|text|sentence|utterance"
    r"|abstract|keywords",
    "rank": rf"({_BROAD}|{_NARROW})*({_BROAD}|{_NARROW}|{_CLASSES}|{_GROUPS}){_SUFFIX}"
    rf"|({'|'.join(LINNAEAN_RANKS)}){_SUFFIX}|scientificname",
    "end": r"source|target|from|to",
}
_NUMBERED = re.compile(
    r"(category|cat|class|label|group|tier)?(level|lvl|l|tier|depth|rank|category|cat|label)"
    rf"(?P<number>\d+){_SUFFIX}|parent(?P<above>\d+)"
)
_ID_WORDS = ("id", "ids", "code", "key", "index", "idx", "number", "sku")
# These name a node as readily as a column, so alone they do not make a row the header.
_EVERYDAY = re.compile(
    rf"({_BROAD}|{_NARROW}|{_CLASSES}|{_KINDS['remark']}|{_KINDS['end']}|group|type|level|realm"
    r"|department|section|topic|middle|medium|mid|domain|kingdom|division|order|family|tribe"
    r"|children|node|path|rank|.*(code|key|number)|index)s?"
)


def key_of(heading: str) -> str:
    """The heading in one spelling, without a namespace such as Darwin Core's."""
    key = column_key(re.sub(r"^(\w+:|http.*/)(?=\w)|^Unnamed: \d+$", "", heading))
    return _SPELLINGS.get(key, key)


def kind_of(heading: str) -> str:
    """What a heading says that its column holds: a key of `_KINDS`, "id", or "" if unknown."""
    key = key_of(heading)
    if key in CLASS_IDS:
        return "id"
    if number_of(heading) is not None:
        return "rank"
    kinds = [kind for kind, pattern in _KINDS.items() if re.fullmatch(pattern, key)]
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).lower())
    if not re.fullmatch(r"[\w .#()-]+", heading):  # A path is no heading, whatever it ends in.
        words = []
    if not kinds and words and words[-1] in _ID_WORDS:
        return "id"
    if not kinds and len(words) > 2 and re.fullmatch(f"{_BROAD}|{_NARROW}", words[0]):
        return kind_of(f"{words[0]} {words[-1]}")  # "Broad cell types"
    return kinds[0] if kinds else ""


def number_of(heading: str) -> int | None:
    """The 2 of `Tier 2`."""
    match = _NUMBERED.fullmatch(key_of(heading))
    return int(match["number"] or match["above"]) if match else None


def breadth_of(heading: str) -> int:
    """The larger, the higher the rank that a heading names. Most words say nothing, and give 0."""
    key = key_of(heading)
    if re.fullmatch(f"({_CLASSES}|species|scientificname){_SUFFIX}", key):
        return -9
    qualifiers = re.match(f"({_BROAD}|{_NARROW})*", key)
    assert qualifiers
    return len(re.findall(_BROAD, qualifiers[0])) - len(re.findall(_NARROW, qualifiers[0]))


def is_code(cell: str) -> bool:
    return " " not in cell and any(map(str.isdecimal, cell))


def as_flag(cell: str) -> bool | None:
    """Whether a cell marks a member of a group, or None if it is no such mark."""
    if cell.lower() in ("", "false", "no", "true", "yes", "x"):
        return cell.lower() in ("true", "yes", "x")
    return {0.0: False, 1.0: True, None: None}.get(as_number(cell))


def is_flag(cell: str) -> bool:
    return as_flag(cell) is not None


def header_rows(grid: Grid) -> list[Header]:
    """The rows that may be the header or a title, and None if the data may start at once."""
    rows = grid.rows
    start = sum(1 for _ in itertools.takewhile(is_comment, rows))
    if start == len(rows):
        return [None]
    near = range(max(start - 1, 0), min(start + MAX_TITLE_ROWS, len(rows)))
    for place in reversed(near):
        if _is_header(rows, place) and _are_titles(rows, start, place):
            return [place]
    first = start
    while first + 1 in near and _is_title(rows, first):
        first += 1
    found: list[Header] = [] if _is_data(rows, first) else [first]
    if first == start:
        return [*found, None]
    is_apart = rows[first].line > rows[first - 1].line + 1 and all(
        after.line == before.line + 1 for before, after in itertools.pairwise(grid.top[first:])
    )
    return [*found, first - 1] if is_apart else [*found, first - 1, None]


def _is_header(rows: Sequence[Row], place: int) -> bool:
    """Whether a row can be nothing but a header."""
    cells = rows[place].cells
    named = [cell for cell in cells if cell]
    if is_comment(rows[place]) and len(cells) == 1:
        return False
    known = [cell for cell in named if kind_of(cell)]
    is_technical = any(not _EVERYDAY.fullmatch(key_of(cell)) for cell in known)
    if len(cells) == 1:
        is_list = all(len(row.cells) == 1 for row in rows[place:])
        return bool(known) and (is_list or kind_of(cells[0]) == "path") and not _again(rows, place)
    if known == named:
        is_link = sorted(map(kind_of, named)) == ["child", "parent"]
        return is_link or (is_technical and len(cells) > 2) or not _again(rows, place)
    columns = _columns_below(rows, place)
    if cells[not cells[0] :] == [str(number) for number in range(len(named))]:  # As pandas writes.
        return not _again(rows, place) or not cells[0]
    if sum(not is_flag(c) and any(x) and all(map(is_flag, x)) for c, x in columns) > 1:
        return True
    is_word_above_keys = any(_are_keys(x) and not is_code(c) and c for c, x in columns) or any(
        kind_of(c) == "remark" and all(map(str.isdecimal, x)) for c, x in columns
    )
    if not (is_technical or known[1:] or is_word_above_keys) or _continues_keys(columns):
        return False
    # A column of each row's rank holds the headings of the others.
    return _again(rows, place) <= {*(known if len(cells) > 3 else ())}


def _is_data(rows: Sequence[Row], place: int) -> bool:
    """Whether a row can be nothing but data."""
    cells = rows[place].cells
    if len(cells) > 1 and all(map(kind_of, cells)):
        return False
    is_alone = len(cells) == 1 or place + 1 == len(rows)
    return is_alone or bool(_again(rows, place)) or _continues_keys(_columns_below(rows, place))


def _are_titles(rows: Sequence[Row], start: int, header: int) -> bool:
    """Whether the rows above a header are narrower than it, and share no name with the table."""
    width = len([*filter(None, rows[header].cells)])
    is_plain = header == start + 1 and all(map(kind_of, rows[header].cells))
    is_plain = is_plain and not any(map(kind_of, rows[start].cells[1:]))
    return all(
        _again(rows, place) <= {*rows[header].cells}
        if len([*filter(None, rows[place].cells)]) < width
        else is_plain and not _again(rows, place)
        for place in range(start, header)
    )


def _is_title(rows: Sequence[Row], place: int) -> bool:
    cells, below = rows[place].cells, rows[place + 1 :]
    if len(cells) == 1:
        return any(len(row.cells) > 1 for row in below) and not _again(rows, place)
    widths = {len(row.cells) for row in below}
    return len(widths) == 1 < len(below) and len(cells) not in widths and not _again(rows, place)


def _again(rows: Sequence[Row], place: int) -> set[str]:
    """The names of a row that come again below it. Files that were joined repeat whole rows."""
    cells = rows[place].cells
    names = {*cells} - {""}
    others = (row.cells for row in rows[place + 1 :] if not names.isdisjoint(row.cells))
    return {name for other in others if other != cells for name in other} & names


def _columns_below(rows: Sequence[Row], place: int) -> list[tuple[str, Sequence[str]]]:
    """Each cell of a row, with the first cells below it."""
    below = (row.cells for row in rows[place + 1 : place + 200] if row.cells != rows[place].cells)
    columns = itertools.zip_longest(*below, fillvalue="")
    return list(zip(rows[place].cells, columns, strict=False))


def _are_keys(cells: Sequence[str]) -> bool:
    """Whether a column has a code or number of its own in every row, or measures something."""
    is_measure = all(as_number(cell) is not None for cell in cells) and "." in "".join(cells)
    return is_measure or (all(map(is_code, cells)) and len(set(cells)) == len(cells) > 2)


def _continues_keys(columns: Sequence[tuple[str, Sequence[str]]]) -> bool:
    """Whether some cell is spelt like the codes below it, or is their initial."""
    return any(
        _pattern(cell) in map(_pattern, below) or cell == below[0][0]
        for cell, below in columns
        if below and all(map(is_code, below))
    )


def _pattern(code: str) -> str:
    return re.sub(r"\d+", "0", code)
