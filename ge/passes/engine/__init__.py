"""The matcher and the rewrite engine, on which the other passes are built."""
