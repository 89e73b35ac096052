"""Training jobs, in this process or in workers."""
