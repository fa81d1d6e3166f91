"""What whole headings say: the role of a column, and which columns form a numbered series."""

import collections
import functools
import re
from collections.abc import Iterable

from hierjax.io.tabular.cells import column_key

_ENDING = "(e?s|ids?|idx|index|names?)?"
_NOUN = f"((label|class|category|species|classification){_ENDING})"
_TRUE = "(true|truth|groundtruth|gt|gold|actual|target)"
_PREDICTED = "(pred|predicted|prediction|top1|hat)"
_LEVEL = r"((l|lvl|level)\d+|coarse|fine|leaf|group|genus|family|taxon)"
_SPLIT = "(test|val|valid|eval)"
_SCORE = "(logit|prob|proba|probabilit(y|ie)|softmax|score|conf|confidence|similarit(y|ie))s?"
_ROLES = {
    "true": f"{_TRUE}({_NOUN}|{_LEVEL}|{_ENDING})|(y|{_NOUN}){_TRUE}"
    f"|y{_SPLIT}?|{_SPLIT}(label|target)s?",
    "predicted": f"{_PREDICTED}({_NOUN}|{_LEVEL}|{_ENDING})|(y|{_NOUN}){_PREDICTED}s?",
    "label": _NOUN,  # True or predicted.
    "id": "(image|img|photo|file|sample|example|row|input)(s|ids?|idx|index|names?|paths?|url)?"
    "|ids?|idx|index|paths?|url|fname|uuid|unnamed0",
    "score": f"(y|max|top(k|[0-9]+)?|{_PREDICTED})?{_SCORE}|values|p",
    "output": "y?outputs?",  # Scores or a predicted label.
    "rank": "rank",
    "remark": "entropy|margin|loss|correct|fold|epoch|seed|weight",
    "failure": "error|failures?",
}
_RANKED = re.compile(f"(top|rank|choice|guess|best|index|idx|[ky]|{_PREDICTED}s?|{_NOUN})+")
_ORDINALS = ("first", "second", "third", "fourth", "fifth")
_NUMBER = re.compile(rf"(\d{{1,6}})(?:st|nd|rd|th)?|{'|'.join(_ORDINALS)}")


@functools.lru_cache(maxsize=1024)
def role_of(heading: str) -> str:
    """A key of `_ROLES`, or "" for a heading that says nothing.

    >>> [role_of(x) for x in ("Y_True", "video_id", "predictions.label", "predictions.score")]
    ['true', 'id', 'predicted', 'score']
    """
    for role, pattern in _ROLES.items():
        if re.fullmatch(pattern, column_key(heading)):
            return role
    outer, dot, inner = heading.rpartition(".")  # A field within a field.
    if dot and (role := role_of(inner)):
        return (
            role_of(outer) if role == "label" and role_of(outer) in ("true", "predicted") else role
        )
    return "id" if re.fullmatch(r"(?i:.+[_ ]id)|.*[a-z]I[dD]", heading) else ""


def is_unnamed(heading: str) -> bool:
    """Whether it stands for no heading, as above the index that pandas and R write."""
    return re.fullmatch(r"column \d+|Unnamed: 0", heading) is not None


def series(headings: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """The runs of headings that differ only in a number, by what they share, in numeric order.

    >>> series(["id", "top2", "top1", "pred", "pred_2"])
    {'top': ('top1', 'top2'), 'pred': ('pred', 'pred_2')}
    """
    runs: dict[str, dict[int, str]] = collections.defaultdict(dict)
    plain = {}
    for heading in headings:
        if matches := list(_NUMBER.finditer(heading.lower())):
            last = matches[-1]
            number = int(last[1]) if last[1] else _ORDINALS.index(last[0]) + 1
            runs[column_key(_NUMBER.sub("", heading.lower()))][number] = heading
        else:
            plain[column_key(heading)] = heading
    found = {}
    for stem, run in runs.items():
        first = min(run)
        # pandas calls the repeats of a heading `pred.1`, `pred.2` and so on.
        if stem in plain and (first == 2 or run[first] == f"{plain[stem]}.1"):
            run[first - 1] = plain[stem]
        if len(run) > 1:
            found[stem] = tuple(run[number] for number in sorted(run))
    return found


def is_ranked(stem: str) -> bool:
    """Whether a series with this stem may be a top-k list. `V1` and `X1` are R's empty headings."""
    return stem in ("", "column", "v", "x") or _RANKED.fullmatch(stem) is not None
