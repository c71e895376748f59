"""Training a policy inside a model or a task, with any learner."""
