"""What the commands do. Nothing here knows a method by name."""
