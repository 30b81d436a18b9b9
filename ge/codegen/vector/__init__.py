"""The emitter of kernels without a matrix product, and the parts that the cube's emitters share with it."""
