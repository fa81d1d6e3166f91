"""Writes a JAX function as an ONNX model, one primitive of its jaxpr at a time.

jax2onnx 0.20 would do the same, but it needs an older Orbax, has no rule for
`lax.platform_dependent`, on which the kernels rest, and cannot convert the ResNets.
"""
