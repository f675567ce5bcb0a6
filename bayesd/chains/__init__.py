"""Reads the chains that other samplers have written."""
