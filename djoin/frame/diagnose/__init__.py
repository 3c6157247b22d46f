"""The diagnosis of a join: what it would give and why, found from its keys alone."""
