"""Finds files, reads them, and knows where their project and environment lie."""
