"""Gymnasium's envs."""
