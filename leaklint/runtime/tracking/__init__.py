"""Finds what grows in a process by comparing snapshots of its heap, holder by holder."""
