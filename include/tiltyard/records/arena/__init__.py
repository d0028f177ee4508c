"""What the arena stores beside its battles."""
