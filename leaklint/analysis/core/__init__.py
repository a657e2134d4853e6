"""Memoised queries, values, reaching definitions and stores."""
