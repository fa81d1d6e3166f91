"""The precomputed subset masks of inclusion-exclusion (Shkodrani et al., 2021, Eq. 4).

`aggregate_union` maps over this table with `vmap`, and the focal loss's kernel unrolls it.
"""

import itertools

import numpy as np

# The 2^n terms of a large group cancel in float32, so a group is united this many at a time.
BLOCK_SIZE = 3

# For n members, booleans [2^n - 1, n] with one row per non-empty subset.
SUBSET_MASKS = {
    n: np.array(list(itertools.product([False, True], repeat=n))[1:])
    for n in range(1, BLOCK_SIZE + 1)
}
