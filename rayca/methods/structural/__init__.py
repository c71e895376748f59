"""A causal graph with invertible mechanisms, fitted to unconfounded measurements (ACAMDA)."""
