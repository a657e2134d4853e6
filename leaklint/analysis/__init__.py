"""The questions that rules ask: what is this value, what holds it, what repeats it."""
