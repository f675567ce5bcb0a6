"""The distribution of one number."""
