"""The language server: `leaklint --server`."""
