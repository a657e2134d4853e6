"""Turns a report into text for people or for programs."""
