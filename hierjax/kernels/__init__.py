"""Fast kernels for the formulas in `losses/`, and the index tables and reductions that they use.

Nothing here checks its arguments. The tests compare each kernel with its formula.

To avoid underflow, a sum of exponentials is kept as a *peak* and a *mass*, and its value is
mass * exp(peak).
"""
