"""Say what a join would give, from its keys alone."""
