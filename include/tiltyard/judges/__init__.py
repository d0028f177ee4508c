"""Every model that judges replies, with its files, its client and its service."""
