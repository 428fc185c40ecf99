"""A job's GPU steps in miniature, on the job's own nodes: what works there, and how fast."""
