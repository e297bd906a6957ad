"""Recording what passes between Python and a player, and replaying it."""
