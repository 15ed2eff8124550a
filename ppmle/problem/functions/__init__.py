"""Functions of a problem's parameters, found by name or given by the user."""
