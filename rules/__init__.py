"""The rules that ship with leaklint, one to a file."""
