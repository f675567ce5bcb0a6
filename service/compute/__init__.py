"""The compute processes, which do the API's costly work. Threads would share the GIL with the event loop."""
