"""Logged steps: read from a table or from Minari, and written by a run."""
