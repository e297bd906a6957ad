"""The only wait loop and the only reset decision."""
