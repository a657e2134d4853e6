"""Graphs that are kept, and whether a backward pass needs them."""
