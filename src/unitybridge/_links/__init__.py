"""Where messages come from. A link moves bytes and knows nothing of episodes."""

from unitybridge._links import forks

forks.cover_stock_servers()
