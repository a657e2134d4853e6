"""Proves a finding by running the flagged code in a child process and measuring it."""
