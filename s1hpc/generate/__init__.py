"""Traces, their cache, and the loop that drives an engine."""
