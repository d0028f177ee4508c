"""Starting servers, keeping them alive and talking to them."""
