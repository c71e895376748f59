"""What a method, a model, a learner and a metric must offer, and what they hand to one another."""
