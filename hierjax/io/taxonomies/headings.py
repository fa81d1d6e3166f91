"""The headings that are known in tables of taxonomies, and the kinds of cells below them.

A heading is known only as a whole. It is a word from these lists, perhaps after qualifiers
(`coarse_label`) and before a suffix (`family_name`, `Tier 2`).
"""

import re

from hierjax.io.tabular.cells import as_number, column_key

LINNAEAN_RANKS = (
    *("domain", "superkingdom", "kingdom", "phylum", "subphylum", "division", "superclass"),
    *("class", "subclass", "infraclass", "superorder", "order", "suborder", "infraorder"),
    *("superfamily", "family", "subfamily", "tribe", "genus", "subgenus", "species", "subspecies"),
)
CLASS_IDS = (
    *("classindex", "classidx", "classid", "labelid", "categoryid", "leafclassid", "index", "idx"),
    *("id", "uuid", "wnid", "mid", "taxonid", "speciescode", "featureid", "otuid", "primarylabel"),
)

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
    "display_name": r"displayname|commonname|readable",
    "taxon_rank": r"(taxon)?rank",
    "note": r"description|definition|notes?|comments?|remarks|synonyms|url|split|fold|count"
    r"|weight|score|confidence|frequency|colou?r|file(name)?|image(id)?|text|sentence|utterance"
    r"|abstract|keywords",
    "rank": rf"({_BROAD}|{_NARROW})*({_BROAD}|{_NARROW}|{_CLASSES}|{_GROUPS}){_SUFFIX}"
    rf"|({'|'.join(LINNAEAN_RANKS)}){_SUFFIX}|scientificname",
    "edge_end": r"source|target|from|to",
}
_NUMBERED = re.compile(
    r"(category|cat|class|label|group|tier)?(level|lvl|l|tier|depth|rank|category|cat|label)"
    rf"(?P<number>\d+){_SUFFIX}|parent(?P<above>\d+)"
)
_ID_WORDS = ("id", "ids", "code", "key", "index", "idx", "number", "sku")
_EVERYDAY = re.compile(
    rf"({_BROAD}|{_NARROW}|{_CLASSES}|{_KINDS['note']}|{_KINDS['edge_end']}|group|type|level"
    r"|realm|department|section|topic|middle|medium|mid|domain|kingdom|division|order|family"
    r"|tribe|children|node|path|rank|.*(code|key|number)|index)s?"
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


def is_everyday_word(heading: str) -> bool:
    """Whether a known heading could just as well be the name of a node."""
    return _EVERYDAY.fullmatch(key_of(heading)) is not None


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
    """Whether a cell is one word with a digit in it."""
    return " " not in cell and any(map(str.isdecimal, cell))


def as_flag(cell: str) -> bool | None:
    """Whether a cell marks a member of a group, or None if it is no such mark."""
    if cell.lower() in ("", "false", "no", "true", "yes", "x"):
        return cell.lower() in ("true", "yes", "x")
    return {0.0: False, 1.0: True, None: None}.get(as_number(cell))


def is_flag(cell: str) -> bool:
    return as_flag(cell) is not None
