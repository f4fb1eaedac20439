"""Paddle's own file format."""
