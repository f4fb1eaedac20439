"""What a trace reads of the objects that existed before the call."""
