"""Coordinates in which group effects have no funnel, whatever their family and however they were written."""
