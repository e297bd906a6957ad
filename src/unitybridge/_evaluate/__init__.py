"""`evaluate`: plays a policy through the user's own env, and sums up its episodes."""
