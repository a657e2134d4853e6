"""The code that runs in the child, under the user's interpreter.

leaklint need not be installed there, so this package imports only itself, the standard library
and the user's framework, and keeps to syntax that Python 3.9 reads.
"""
