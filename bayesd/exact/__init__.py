"""Answers that need no sampling."""
