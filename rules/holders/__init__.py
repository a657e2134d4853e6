"""LK1xx: long-lived holders."""
