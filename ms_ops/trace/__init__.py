"""The record of the operators that an eager run calls. The gradients and the checker read it."""
