"""Tables in and out: users' files to `Episodes` and back."""
