"""Write a planned graph of primitives as an LLVM module."""
