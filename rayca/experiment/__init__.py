"""A run as stages (collect, fit, evaluate), and grids of runs. Nothing here needs Ray."""
