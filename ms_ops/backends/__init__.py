"""One module for each back end. None knows an operator, or another back end.

Each has ``unavailable_reason(kernel, call)``, which is None if it can serve, and
``build(kernel, call)``, which returns a function of all the call's arguments.
"""
