"""Prove in a test that converted code does what the eager code does."""

from .sameness import assert_same

__all__ = ["assert_same"]
