"""What a value was computed from, and how heavy it is."""
