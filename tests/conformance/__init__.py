"""Ordinary dygraph programs, and the judge that compares their conversions with eager."""
