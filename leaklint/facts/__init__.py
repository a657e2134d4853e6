"""Parses source with libcst and lowers it to a small tree of plain data."""
