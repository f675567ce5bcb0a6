"""The tables of library functions that the API offers."""
