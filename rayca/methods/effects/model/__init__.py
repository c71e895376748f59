"""What each action does to each case, in a single decision."""
