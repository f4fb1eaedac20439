"""The engines that run a pure graph."""
