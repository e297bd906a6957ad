"""Where messages come from. A link moves bytes and knows nothing of episodes."""
