"""The hooks that rewritten code calls. They decide how each call is made: traced, on the tape, or as a host task."""
