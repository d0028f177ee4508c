"""Where a model may be kept: the hub, a folder or S3."""
