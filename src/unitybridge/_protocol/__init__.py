"""ML-Agents' messages to arrays and back. No I/O."""
