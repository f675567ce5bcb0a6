"""The HTTP API and the `bayesd` command."""
