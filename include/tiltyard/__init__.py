"""An open platform for trying out chat models."""
