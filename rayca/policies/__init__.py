"""Policies, and the planners and learners that produce them."""
