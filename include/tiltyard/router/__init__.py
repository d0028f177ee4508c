"""The one way to a model's reply, for the gateway, the console, scores and battles."""
