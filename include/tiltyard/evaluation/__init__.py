"""Conversations, and the scores made from a judge's verdicts on the replies."""
