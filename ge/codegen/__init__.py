"""From primitives to object code: fusion, loop IR, emitters, vector maths, the JIT and the kernel cache."""
