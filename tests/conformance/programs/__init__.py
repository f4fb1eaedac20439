"""The programs, one file a theme. A function marked with `@case` is picked up by itself."""
