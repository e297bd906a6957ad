"""Specs, rows, actions and errors. Needs numpy and nothing else."""
