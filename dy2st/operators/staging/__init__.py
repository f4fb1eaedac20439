"""Tensor-dependent `if` and `while`, staged into the graph."""
