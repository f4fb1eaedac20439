"""Turning a tensor-dependent `if` or loop into a graph op, and merging the values of its paths."""
