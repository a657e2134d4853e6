"""LK4xx: wasted and captured work."""
