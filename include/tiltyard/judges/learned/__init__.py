"""A judge that learns from people's votes: a linear head on a frozen model. docs/judge-training.md has the method."""
