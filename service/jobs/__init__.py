"""Submitting, showing and watching jobs and datasets."""
