"""LK2xx: reference cycles."""
