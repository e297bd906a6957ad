"""Where messages come from. A link moves bytes and knows nothing of episodes."""

from unitybridge._links import forks as forks  # before any server opens, the stock one included
