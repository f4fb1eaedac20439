"""What generated code calls, and the state of a trace. `generated` has the names it sees."""
