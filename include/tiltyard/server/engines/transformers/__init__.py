"""The engine that runs in the server's own process."""
