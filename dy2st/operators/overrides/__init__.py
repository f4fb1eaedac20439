"""What converted code calls in the place of builtins and library functions."""
