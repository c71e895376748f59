"""A latent POMDP, fitted to a confounded log and a trial (Gasse et al.)."""
