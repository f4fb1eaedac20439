"""The run-time library of converted code: Python's semantics, on values that may be in a graph.

Converted code calls the *operators* that `api` lists. A value is *staged* if it is known only when
the graph runs, and a statement is staged if such a value decides it. Each package imports only
those before it:

- `state`: the trace, its journal of writes, and the registry of overrides.
- `tensors`: tensors, run-time numbers and NumPy arrays, which behave as in eager mode.
- `capture`: what a trace reads of objects that existed before the call, as guards.
- `staging`: tensor-dependent `if` and `while` as graph ops, and the merging of their values.
- `python`: calls, attributes, containers, iteration and exceptions.
- `overrides`: what runs in the place of builtins and library functions.
"""
