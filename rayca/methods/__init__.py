"""A folder for each family of methods. Only the registry and a family's own commands name it."""
