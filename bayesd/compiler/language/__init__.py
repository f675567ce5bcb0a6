"""The model language: from text and data to a `Model`."""
