"""Python's semantics for calls, attributes, containers and iteration."""
