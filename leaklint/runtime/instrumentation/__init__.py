"""Compiles the user's code with the recorder's calls in it."""
