"""LK3xx: autograd graphs that are kept."""
