"""How a study's actions were assigned, and the tests that stop a command where a file says otherwise."""
