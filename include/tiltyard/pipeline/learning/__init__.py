"""The loop from people's labels to a judge that has learned from them."""
