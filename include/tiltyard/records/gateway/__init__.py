"""What the gateway stores: keys, completions and erasures."""
