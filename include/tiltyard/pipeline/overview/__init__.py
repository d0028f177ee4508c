"""What `tiltyard status` and the operations page show. Nothing here changes anything."""
