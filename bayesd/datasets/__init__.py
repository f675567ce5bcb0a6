"""Uploaded tables: how they are read, and how their columns join a request."""
