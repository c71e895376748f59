"""Confounded episodes with many or continuous columns."""
