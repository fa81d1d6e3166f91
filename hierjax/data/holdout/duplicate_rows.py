"""Identical and nearly identical rows of a table, or embeddings.

Unlike files, rows can agree by chance: a table of three flags has only eight different rows, and
new inputs will repeat them too. So rows are joined only where chance is a poor explanation.
"""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
import scipy  # It loads each submodule on first use, which shortens a command's start.
from scipy import sparse

from hierjax.data.holdout.clusters import Space, by_label, cluster_links, typical_distance

_WIDTH = 256  # Wider rows are projected to this many columns.
_FEW_ENTRIES = 0.2  # A fuller matrix is no bag of words, even if it is stored as sparse.
_SAMPLE = 4096
_BLOCK_ROWS = 512
_COMPARED_COLUMNS = 64
# Near duplicates are closer than this share of the usual distance within a label.
_SHARE_OF_TYPICAL, _SHARE_OF_TYPICAL_TEXT = 0.3, 0.1
_ISOLATION = 0.6  # The most that `cluster_links` is given.
_CHANCE_NEIGHBOURS = 0.02  # The share of unrelated rows that may pass as isolated pairs.
_FALSE_DISCOVERIES = 0.1
_FEW_ROWS = 15
_LARGEST = 1e18
_MISSING = 1e37  # Stands for NaN, far from every number.


@dataclasses.dataclass(frozen=True, eq=False)
class Rows:
    """Dense `numbers` [n, d] with NaN where missing, and sparse `terms`: words and categories."""

    numbers: np.ndarray
    terms: sparse.csr_array

    @classmethod
    def of(cls, table: np.ndarray | sparse.csr_array, kinds: Sequence[str] = ()) -> "Rows":
        """From a matrix of numbers, or from cells whose columns have these `kinds`."""
        count, width = table.shape
        if not isinstance(table, np.ndarray):
            if width > _WIDTH and table.nnz < _FEW_ENTRIES * count * width:
                terms = sparse.csr_array(table, dtype=np.float32, copy=True)
                terms.data = np.nan_to_num(terms.data)
                terms.eliminate_zeros()
                return cls(np.zeros((count, 0), np.float32), terms)
            table = table.toarray()
        non_numeric = [position for position, kind in enumerate(kinds) if kind != "number"]
        if not non_numeric:
            return cls(_bounded(table), sparse.csr_array((count, 1), dtype=np.float32))

        from sklearn.feature_extraction.text import HashingVectorizer  # Embeddings do without.

        words = HashingVectorizer(token_pattern=r"\w+").build_analyzer()

        def terms_of(cells: list[object]) -> list[str]:
            return [
                f"{position} {term}"
                for position, cell in zip(non_numeric, cells, strict=True)
                for term in (words(str(cell)) if kinds[position] == "text" else [cell])
            ]

        hashing = HashingVectorizer(analyzer=terms_of, binary=True, norm=None, dtype=np.float32)
        terms = sparse.csr_array(hashing.transform(table[:, non_numeric].tolist()))
        return cls(_bounded(np.delete(table, non_numeric, axis=1)), terms)

    def take(self, rows: np.ndarray) -> "Rows":
        is_all = len(rows) == len(self.numbers) and (np.diff(rows) == 1).all()
        return self if is_all else Rows(self.numbers[rows], self.terms[rows])

    def is_like(self, other: "Rows") -> bool:
        """Whether the two have the same columns, and so can be joined."""
        same_numbers = self.numbers.shape[1] == other.numbers.shape[1]
        return same_numbers and self.terms.shape[1] == other.terms.shape[1]

    def joined(self, other: "Rows") -> "Rows":
        terms = sparse.csr_array(sparse.vstack([self.terms, other.terms]))
        return Rows(np.concatenate([self.numbers, other.numbers]), terms)

    def repeat_by_chance(self, distinct: np.ndarray, copies: np.ndarray) -> np.ndarray:
        """Whether chance explains why each of the rows `distinct` is there `copies` times."""
        if _was_duplicated(copies):
            return copies == 1
        repeated = np.flatnonzero(copies > 1)
        chances = np.ones(len(distinct))
        if len(repeated):
            log_chances = _ChanceModel(self, distinct).of_equal(distinct[repeated])
            chances[repeated] = -np.expm1(-len(distinct) * np.exp(log_chances))
        return ~_discoveries(chances, copies)

    def near_pairs(self, distinct: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Pairs [m, 2] that connect the nearly identical ones among the rows `distinct`."""
        members, vectors = by_label(labels), self._vectors(distinct)
        space = Space(vectors, vectors[:, :0])
        if not (members and vectors.size and (typical := typical_distance(space, members)) > 0):
            return np.zeros((0, 2), int)
        # In few dimensions, a row's nearest neighbour is often much nearer than its second.
        isolation = min(_ISOLATION, _CHANCE_NEIGHBOURS ** (2 / _dimension(vectors, members)))
        share = _SHARE_OF_TYPICAL if self.numbers.size else _SHARE_OF_TYPICAL_TEXT
        links = cluster_links(space, members, min(share, isolation) * typical, isolation)
        if not len(links):
            return links
        _, positions, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        log_chances = _ChanceModel(self, distinct).of_near(*distinct[links].T)
        chances = np.ones(len(distinct))
        chances[: len(links)] = -np.expm1(-sizes[positions[links[:, 0]]] * np.exp(log_chances))
        return distinct[links[_discoveries(chances, np.ones(len(chances)))[: len(links)]]]

    def _vectors(self, rows: np.ndarray) -> np.ndarray:
        """Standardised numbers beside hashed terms. The two parts weigh alike."""
        rng, parts = np.random.default_rng(0), [np.zeros((len(rows), 0), np.float32)]
        if width := self.numbers.shape[1]:
            sample = self.numbers[_sample(rows)].astype(np.float64)
            counts = np.isfinite(sample).sum(axis=0).clip(1)
            centre = np.nansum(sample, axis=0) / counts
            spread = np.sqrt(width * np.nansum(np.square(sample - centre), axis=0) / counts)
            factors = np.divide(1, spread, out=np.zeros(width), where=spread > 0).astype("f4")
            hashing = _hashing(width, rng)

            def scaled(block: np.ndarray) -> np.ndarray:
                values = (self.numbers[block] - centre.astype("f4")) * factors
                values[~np.isfinite(values)] = 0
                return values if width <= _WIDTH else values @ hashing

            blocks = np.array_split(rows, 1 + len(rows) // _BLOCK_ROWS)
            parts.append(np.concatenate(list(map(scaled, blocks))))
        if (terms := self.terms[rows]).nnz:
            hashed = (terms @ _hashing(terms.shape[1], rng)).toarray()
            parts.append(hashed / np.linalg.norm(hashed, axis=1, keepdims=True).clip(1e-30))
        return np.concatenate(parts, axis=1, dtype=np.float32)


class _ChanceModel:
    """How likely a random row is to match a given one, if the columns are independent."""

    def __init__(self, rows: Rows, distinct: np.ndarray) -> None:
        self._rows, self._distinct = rows, distinct

    def of_equal(self, rows: np.ndarray) -> np.ndarray:
        """The log of the probability of being the same."""
        total = self._of_shared_terms(rows, rows)
        for column in self._columns:
            # Past this, no number of rows makes a repeat likely.
            if not len(unsettled := np.flatnonzero(total > -40)):
                break
            shares = self._shares(column, rows[unsettled], rows[unsettled])
            # The zeros of a one-hot encoding follow from its one, so usual values do not count.
            total[unsettled] += np.where(shares > 0.5, 0, np.log(shares))
        return total

    def of_near(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The log of the probability of being as close, over the columns by Fisher's method."""
        total, columns = self._of_shared_terms(first, second), self._columns[:_COMPARED_COLUMNS]
        if len(columns):
            surprise = -sum(np.log(self._shares(column, first, second)) for column in columns)
            total += np.log(scipy.special.gammaincc(len(columns), surprise).clip(1e-300))
        return total

    @functools.cached_property
    def _sorted(self) -> np.ndarray:
        return np.sort(np.nan_to_num(self._rows.numbers[_sample(self._distinct)], nan=_MISSING).T)

    @functools.cached_property
    def _columns(self) -> np.ndarray:
        """Those that vary, with the most values first."""
        changes = (self._sorted[:, 1:] != self._sorted[:, :-1]).sum(axis=1)
        return np.argsort(-changes, kind="stable")[: np.count_nonzero(changes)]

    def _shares(self, column: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The share of rows whose value is as near to that of `first` as that of `second` is."""
        a, b = (np.nan_to_num(self._rows.numbers[x, column], nan=_MISSING) for x in (first, second))
        values, gap = self._sorted[column], np.abs(a - b)
        within = values.searchsorted(a + gap, "right") - values.searchsorted(a - gap, "left")
        return np.maximum(within, 1) / len(values)

    def _of_shared_terms(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        terms = self._rows.terms
        counts = np.bincount(terms[self._distinct].indices, minlength=terms.shape[1])
        shared = terms[first].multiply(terms[second]) != 0
        return shared @ np.log(np.maximum(counts, 1) / len(self._distinct))


def _was_duplicated(copies: np.ndarray) -> bool:
    """Whether some number of copies is too common for independent draws from any distribution.

    If N(c) rows were drawn c times each, c! N(c) is expected to be log-convex in c.
    """
    counts = np.bincount(copies, minlength=copies.max() + 2)[1:]
    low, high, times = (
        counts - 2 * counts**0.5,
        counts + 2 * counts**0.5 + 3,
        np.arange(len(counts)),
    )
    bound = np.sqrt(high[:-2] * high[2:] * (times[2:] + 1) / times[2:])
    return bool((low[1:-1] > np.maximum(bound, _FEW_ROWS)).any())


def _bounded(table: np.ndarray) -> np.ndarray:
    """In float32, within a range where differences and their squares stay finite."""
    with np.errstate(over="ignore"):
        numbers = np.asarray(table, np.float32)
    return numbers.clip(-_LARGEST, _LARGEST) if (np.abs(numbers) > _LARGEST).any() else numbers


def _sample(rows: np.ndarray) -> np.ndarray:
    return rows[:: -(-len(rows) // _SAMPLE)]


def _hashing(width: int, rng: np.random.Generator) -> sparse.csr_array:
    """[width, at most _WIDTH]: adds columns up with random signs, which keeps distances."""
    signs = rng.choice(np.array([-1, 1], np.float32), width)
    return sparse.csr_array((signs, (np.arange(width), rng.permutation(width) % _WIDTH)))


def _dimension(vectors: np.ndarray, members: list[np.ndarray]) -> float:
    """In how many directions the rows of one label spread: the participation ratio."""
    rng = np.random.default_rng(0)
    chosen = (members[position] for position in rng.permutation(len(members))[:_WIDTH])
    parts = (vectors[rows[: _SAMPLE // min(len(members), _WIDTH)]] for rows in chosen)
    centred = np.concatenate([part - part.mean(axis=0) for part in parts], dtype=np.float64)
    scatter = centred.T @ centred
    return max(float(np.trace(scatter) ** 2 / (np.square(scatter).sum() or 1)), 1.0)


def _discoveries(chances: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Which p-values stand out, by the procedure of Benjamini and Hochberg."""
    order = np.argsort(chances, kind="stable")
    passes = chances[order] <= _FALSE_DISCOVERIES * np.cumsum(weights[order]) / weights.sum()
    return chances <= chances[order][passes].max(initial=-1)
