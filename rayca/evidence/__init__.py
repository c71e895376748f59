"""What data and draws say, whichever model they come from."""
