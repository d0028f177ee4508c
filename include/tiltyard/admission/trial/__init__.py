"""A trial load: transformers' own classes load the repo on the meta device, without its weights."""
