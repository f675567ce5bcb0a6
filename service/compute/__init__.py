"""Processes that do the API's costly work. Threads would share the interpreter's lock with the event loop."""
