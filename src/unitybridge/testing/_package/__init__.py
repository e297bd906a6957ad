"""A model of our Unity package, on top of the model of ML-Agents."""
