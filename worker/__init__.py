"""Runs jobs: a supervisor forks RQ workers, and each of those forks one process for each attempt at a job."""
