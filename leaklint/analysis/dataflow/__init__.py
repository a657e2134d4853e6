"""The value-flow graph: where a value comes from, and where it goes."""
