"""The search for modes that jobs, fits and evidence share."""
