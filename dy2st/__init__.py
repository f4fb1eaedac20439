"""Turn Paddle dygraph code into one static program that does what the Python does."""
