"""Passes that make a pure graph smaller or cheaper, for every backend."""
