"""The loop IR, and rewrites of it that need no emitter."""
