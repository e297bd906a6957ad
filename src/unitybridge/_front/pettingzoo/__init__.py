"""PettingZoo's envs."""
