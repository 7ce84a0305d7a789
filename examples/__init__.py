"""Runnable examples. Each script also runs on its own."""
