"""The tests mirror the source tree, and eager Paddle is their oracle."""
