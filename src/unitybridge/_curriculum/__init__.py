"""The `environment_parameters` block of `mlagents-learn`, played on an env."""
