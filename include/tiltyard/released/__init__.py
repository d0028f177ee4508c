"""All that exists only to keep released names working. Nothing but the package's `__init__` imports it."""
