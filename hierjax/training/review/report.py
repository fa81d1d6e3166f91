"""A review as a table for a spreadsheet, and as a page with the pictures or texts."""

import collections
import dataclasses
import io
import os

import numpy as np

from hierjax.io.images.image_files import load_image
from hierjax.io.tabular.rows import write_csv
from hierjax.io.tabular.workbooks import write_xlsx
from hierjax.paths import PathLike, suffix_of, write_text
from hierjax.report.blocks import Gallery, Listing, Row, Sentences, TextTable
from hierjax.report.formatting import capitalised, count_of
from hierjax.report.html import render_sections
from hierjax.training.review.examples import Reviewed
from hierjax.training.review.folds import Folds
from hierjax.training.review.ranking import (
    COARSE,
    DOUBTFUL,
    DOUBTFUL_BELOW,
    MISSING,
    WRONG,
    Finding,
    rank_examples,
)

PAGE_SIGNATURE = b"<footer>Review by hierjax"

_COLUMNS = "input", "label", "suggestion", "reason", "probability", "label_probability", "distance"
_SHOWN_PER_REASON = 200
_SHOWN_CHARACTERS = 400
_PICTURE_SIDE = 240
_EXPLANATIONS = {
    WRONG: "These labels are more likely wrong than right. Those that are farthest from the "
    "suggestion in the hierarchy come first.",
    DOUBTFUL: f"These labels have a probability below {DOUBTFUL_BELOW:.0%}, the lowest first. Many "
    "of them will be right, on examples that are merely hard.",
    COARSE: "These labels name a group, and something finer is probable. Those that would gain "
    "most detail come first.",
    MISSING: "These examples have no label. Those with the most certain and most detailed "
    "suggestion come first.",
}


@dataclasses.dataclass(frozen=True, eq=False)
class Review:
    """The examples, the findings in order, and a few sentences that sum them up."""

    examples: Reviewed
    findings: list[Finding]
    summary: list[str]

    @classmethod
    def of(cls, examples: Reviewed, seed: int = 0) -> "Review":
        labels, hierarchy = examples.labels, examples.hierarchy
        folds = Folds.train(
            examples.features, labels, examples.groups, hierarchy, seed, examples.hints
        )
        ranking = rank_examples(folds.logits, labels, folds.is_judged, hierarchy)
        distinct = {(examples.inputs[x.example], x.reason): x for x in ranking.findings}
        counts = collections.Counter(reason for _, reason in distinct)
        summary = [
            f"Of {count_of(len(labels), 'example')}, the label is probably wrong for "
            f"{counts[WRONG]:,}, and doubtful for {counts[DOUBTFUL]:,} more.",
            "No label could be checked, so the probabilities are not calibrated."
            if ranking.agreement is None
            else f"Models that never saw an example agree with {ranking.agreement:.0%} of the "
            "labels.",
        ]
        if counts[COARSE] or counts[MISSING]:
            summary.append(
                f"There are suggestions for {counts[COARSE]:,} coarse and {counts[MISSING]:,} "
                "missing label(s)."
            )
        if folds.is_judged.any() and (unjudged := ((labels >= 0) & ~folds.is_judged).sum()):
            summary.append(
                f"{unjudged:,} label(s) could not be checked, since no unrelated example has them."
            )
        return cls(examples, list(distinct.values()), summary)

    def write_table(self, path: PathLike) -> None:
        """A .csv or .xlsx file. Nodes have their unique names, as in the answers of `predict`."""
        examples, names = self.examples, [*self.examples.hierarchy.names, ""]
        header = [*_COLUMNS, "text"] if examples.text else _COLUMNS
        rows = [
            [
                examples.inputs[x.example],
                names[examples.labels[x.example]],
                names[x.suggestion],
                x.reason,
                round(x.probability, 6),
                "" if x.reason == MISSING else float(f"{x.label_probability:.4g}"),
                x.distance,
                *([examples.text(x.example)] if examples.text else []),
            ]
            for x in self.findings
        ]
        if suffix_of(path) == ".xlsx":
            write_xlsx(path, header, rows)
        else:
            write_csv(stream := io.StringIO(), header, rows)
            write_text(path, stream.getvalue())

    def write_page(self, path: PathLike, run_name: str) -> None:
        sections: list[tuple[str, list[Row]]] = [("Summary", [[Sentences("", self.summary)]])]
        for reason, explanation in _EXPLANATIONS.items():
            if found := [x for x in self.findings if x.reason == reason]:
                sentences = [explanation]
                if len(found) > _SHOWN_PER_REASON:
                    sentences.append(f"The first {_SHOWN_PER_REASON} are here. The table has all.")
                block = self._block(found[:_SHOWN_PER_REASON])
                heading = f"{capitalised(reason)} ({len(found):,})"
                sections.append((heading, [[Sentences("", sentences)], [block]]))
        write_text(path, render_sections(f"Labels to review in {run_name}", sections, "Review"))

    def _block(self, findings: list[Finding]) -> Gallery | Listing:
        examples, names = self.examples, [*self.examples.hierarchy.display_names, "no label"]
        # A page gets shared, so it shows only the part of a path that lies within the data.
        shared = os.path.commonprefix([*examples.inputs])  # noqa: RUF071
        top = len(shared.rpartition(os.sep)[0])
        pictures, rows = [], []
        for x in findings:
            label, suggestion = names[examples.labels[x.example]], names[x.suggestion]
            place, chance = examples.inputs[x.example][top:].lstrip(os.sep), f"{x.probability:.0%}"
            if examples.picture:
                caption = f"{label} → {suggestion} ({chance})"
                pictures.append((_thumbnail(examples.picture(x.example)), caption, place))
            text = [_shortened(examples.text(x.example))] if examples.text else []
            rows.append([*text, label, suggestion, place, chance, str(x.distance)])
        if pictures:
            return Gallery("", pictures, "")
        header = ["Text", "Label", "Suggestion", "Input", "Probability", "Distance"]
        header = header[-len(rows[0]) :]
        return Listing(TextTable("", header, rows, text_columns=len(header) - 2), style="wide")


def _thumbnail(pixels: np.ndarray) -> np.ndarray:
    image = load_image(pixels)
    image.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
    return np.asarray(image)


def _shortened(text: str) -> str:
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}…"
