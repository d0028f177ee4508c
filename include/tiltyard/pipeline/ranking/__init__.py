"""Battles, ratings, A/B tests and the nightly sweep."""
