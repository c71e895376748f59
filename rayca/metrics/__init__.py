"""Scores that apply to any family. A family keeps its own beside its method."""
