"""The families of watches that both the parent and the probe tell apart."""

#: Judged over objects that are built and dropped, rather than over calls.
PER_INSTANCE = ("registry", "cycle", "gradient", "leaves")
#: Those whose growth needs inputs that have a graph.
OF_GRAPHS = ("graph", "values", "gradient")
#: Those that read the allocator around the expression, and need no torch.
BY_ALLOCATOR = ("allocated", "recorded", "cached", "garbage")
