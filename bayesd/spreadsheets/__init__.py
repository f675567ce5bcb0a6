"""CSV, TSV and xlsx files, as people save them, read into columns."""
