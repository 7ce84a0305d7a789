"""``ms_ops.check``: why a function leaves the graph or loses its gradient."""
