"""One meter for each framework. `meter.Meter` is their interface."""
