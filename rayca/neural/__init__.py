"""Small neural networks: trained in torch, then stored and run in NumPy."""
