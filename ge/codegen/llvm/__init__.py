"""Building LLVM IR, compiling it and caching the object code."""
