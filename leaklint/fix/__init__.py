"""Applies fixes: in rounds, to copies, and to the user's files only once the result is checked."""
