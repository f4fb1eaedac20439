"""Prove in a test that converted code does what the eager code does."""

from dy2st.testing.sameness import assert_same

__all__ = ["assert_same"]
