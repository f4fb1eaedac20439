"""Signatures, the program cache, guards and write-backs."""
