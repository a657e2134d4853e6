"""What an experiment makes up: snippets, arguments, and a CPU in place of a GPU."""
