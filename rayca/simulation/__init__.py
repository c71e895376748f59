"""Stepping a task or a model: in rollouts, in batches for a learner, or as a Gymnasium environment."""
