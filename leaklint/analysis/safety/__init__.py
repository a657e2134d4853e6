"""What a fix has to be sure of."""
