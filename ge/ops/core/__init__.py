"""What an op is, the primitives, and all that an op's body is written with."""
