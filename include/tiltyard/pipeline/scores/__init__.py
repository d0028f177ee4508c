"""Measuring a live model."""
