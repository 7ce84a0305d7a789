"""The operators, one family to a folder.

A family's Cells are in a module apart from its functions. MindSpore's amp rewriter copies the
source of a Cell into a new module, which gets that Cell's imports and nothing else.
"""
