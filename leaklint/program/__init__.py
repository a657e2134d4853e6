"""Resolves imports and searches projects, without running anything."""
