"""Budget forcing and plain generation, their cache, and the loop that drives an engine."""
