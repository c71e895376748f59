"""A causal graph with invertible mechanisms, across domains (ACAMDA; Sun et al., 2024)."""
