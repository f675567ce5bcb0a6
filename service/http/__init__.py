"""Bodies, errors and access: what every route shares."""
