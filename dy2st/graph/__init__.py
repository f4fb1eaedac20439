"""Graph in, graph out: removing writes, clean-up and the backward pass."""
