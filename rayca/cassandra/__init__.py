"""Cassandra's `.pomdp` format, in and out."""
