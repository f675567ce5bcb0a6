"""Benchmarks of bayesd. They run in the peers' environment and reach the service over HTTP only."""
