"""The console's pages, rendered on the server. Their scripts change things through the JSON API alone."""
