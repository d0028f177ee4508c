"""Loading and running a checkpoint: what the quantizer, the server and the judges share."""
