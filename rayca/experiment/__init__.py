"""Sweeps: grids of runs, and their folders of results. Nothing here knows a method by name."""
