"""POMDPs held as tables: the common form of the latent model and of the small tasks."""
