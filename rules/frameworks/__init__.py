"""LK5xx: frameworks other than torch."""
