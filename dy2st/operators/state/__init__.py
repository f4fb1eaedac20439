"""The state of a trace. It imports no other part of `operators`."""
