"""Choosing a back end, and wrapping its kernels. Nothing here knows an operator."""
