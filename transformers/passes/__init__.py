"""The rewrites, one a file. Each opens with an example that runs as a doctest."""
