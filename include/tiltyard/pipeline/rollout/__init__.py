"""From a request to a live model."""
