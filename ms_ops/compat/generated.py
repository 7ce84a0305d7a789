"""Holds no code. The functions that source.py writes name this file, since it must exist."""
