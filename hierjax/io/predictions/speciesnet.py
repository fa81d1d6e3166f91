"""SpeciesNet's taxa, as predictions or as true labels."""

import numpy as np

from hierjax.errors import InputError, listing
from hierjax.io.predictions.columns import Columns, as_texts
from hierjax.io.predictions.spec import FileSpec
from hierjax.io.predictions.vocabulary import Vocabulary

_NO_RESULT = "no cv result"


def is_taxon(cell: object) -> bool:
    """A taxon is "id;class;order;family;genus;species;common name", and may stop at any rank."""
    return isinstance(cell, str) and cell.count(";") == 6


def read_taxa(
    file: Columns, spec: FileSpec, vocabulary: Vocabulary
) -> tuple[np.ndarray, dict[str, str], str]:
    """The taxa by the taxonomy's names, `Reading.rolled_up`, and a remark on the reading."""
    knows, is_group, is_predicted = vocabulary.knows, vocabulary.is_group, spec.is_predicted
    rolled_up: dict[str, str] = {}
    finer: list[str] = []

    def name_of(taxon: str) -> str:
        if not is_taxon(taxon) or vocabulary.selection.labels.has_name(taxon):
            return taxon
        uuid, *lineage, common = taxon.split(";")
        if common == _NO_RESULT:
            return "root" if is_predicted else ""
        lowest = " ".join(lineage[3:]) if lineage[4] else ["root", *filter(None, lineage)][-1]
        name = next(filter(knows, [uuid, common, lowest]), common)
        above = next(filter(knows, lineage[3::-1]), "")
        if above and not knows(name) and not is_group(above):
            finer.append(f"{common!r} as {above!r}")  # The taxonomy stops at a higher rank.
            return above
        # "blank" and "vehicle" have no ranks either, but they are not groups.
        if lineage[4] or not (any(lineage) or common == "animal"):
            return common if name == "root" else name
        if not is_predicted or not (lowest == "root" or is_group(lowest)) or is_group(name):
            return name
        rolled_up[lowest] = name
        return lowest

    taxa = as_texts(file.values(spec.columns))
    names = {taxon: name_of(taxon) for taxon in set(taxa.flat)}
    labels = np.vectorize(names.get, [object])(taxa)
    labels[file.failures() & [taxon.endswith(f";{_NO_RESULT}") for taxon in taxa[:, 0]]] = ""
    best = filter(is_taxon, dict.fromkeys(taxa[:, 0]))
    if lacking := [taxon for taxon in best if names[taxon] and not knows(names[taxon])]:
        raise InputError(
            f"{file.path} names {len(lacking):,} of SpeciesNet's taxa that the taxonomy lacks, so "
            "their distance from the others is not known. Give SpeciesNet's name taxonomy file as "
            "--hierarchy, or add these to yours:\n  " + "\n  ".join(lacking)
        )
    return labels, rolled_up, f", with {listing(sorted(finer))}" if finer else ""
