"""Sample calls of every operator, with NumPy oracles. ``selftest`` and the tests both run them."""
