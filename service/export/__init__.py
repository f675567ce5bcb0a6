"""A job's draws as files."""
