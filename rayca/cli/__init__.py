"""The command line: arguments and printing, with no logic."""
