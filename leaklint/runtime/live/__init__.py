"""The tracker in a live process: the Python API and the notebook magics."""
