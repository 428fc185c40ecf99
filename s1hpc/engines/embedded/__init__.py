"""The embedded engine: a step loop over a stock transformers model, in this process."""
