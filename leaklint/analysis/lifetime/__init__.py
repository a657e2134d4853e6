"""What repeats a line, what holds a value, and whether it is ever let go."""
