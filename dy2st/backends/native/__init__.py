"""Compile a whole graph, control flow included, to machine code."""
