"""What every layer shares: types, files, settings, workers and the registry."""
