"""A latent POMDP fitted to a confounded log and a trial together (Gasse et al., 2022)."""
