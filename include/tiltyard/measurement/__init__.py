"""The stress check, and the latency curve of a profile."""
