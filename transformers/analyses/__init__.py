"""Facts about a function's tree, returned as side tables. No analysis changes a node."""
