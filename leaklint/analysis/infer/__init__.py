"""The evaluator: what an expression may be. Its modules are mutually recursive."""
