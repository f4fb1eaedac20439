"""Steps towards a backend, which each takes as it needs them."""
