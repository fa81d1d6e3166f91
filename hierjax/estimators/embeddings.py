"""What an estimator's model of unknown classes sees of its encoded rows."""

import functools

import numpy as np
from scipy import sparse

from hierjax.estimators.column_reader import Matrix
from hierjax.estimators.vmapped_training import WeightedRows
from hierjax.hierarchy import Hierarchy
from hierjax.unknown import UnknownModel, fit_unknown
from hierjax.unknown.fitting import examples_to_fit_on, unseen_share

_SPARSE_WIDTH = 1024


def embeddings_of(features: Matrix) -> np.ndarray:
    """Dense rows as they are. Wide sparse ones are hashed to fewer columns, which keeps cosines."""
    if isinstance(features, np.ndarray):
        return features
    if features.shape[1] > _SPARSE_WIDTH:
        columns, signs = _hashing(features.shape[1])
        entries = features.data * signs[features.indices], columns[features.indices]
        features = sparse.csr_array((*entries, features.indptr), (features.shape[0], _SPARSE_WIDTH))
    return features.toarray()


@functools.lru_cache(maxsize=4)
def _hashing(width: int) -> tuple[np.ndarray, np.ndarray]:
    """A column and a sign for each feature. Stored models rest on these, so they cannot change."""
    numbers = np.random.RandomState(0).permutation(width).astype(np.int32)  # A frozen stream.
    return numbers % _SPARSE_WIDTH, np.where(numbers // _SPARSE_WIDTH % 2, -1, 1).astype(np.float32)


def fit_on_rows(rows: WeightedRows, hierarchy: Hierarchy) -> UnknownModel | None:
    """The model of unknown classes for training rows whose labels are node ids."""
    count, labels, groups = hierarchy.num_classes, rows.labels, np.asarray(rows.groups)
    some = examples_to_fit_on(labels, count)
    model = fit_unknown(embeddings_of(rows.features[some]), labels[some], hierarchy, groups[some])
    share = unseen_share(np.where(labels < count, labels, -1), groups)
    return model and model._replace(unseen=np.float32(share))
