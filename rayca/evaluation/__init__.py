"""From fits and data to values, checks and advice, by one path for every family."""
