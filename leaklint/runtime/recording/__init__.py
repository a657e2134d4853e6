"""Decides when to measure, measures, and explains what grows."""
