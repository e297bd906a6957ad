"""`python -m unitybridge`, for where the `unitybridge` command is not on the PATH."""

import sys

from unitybridge._cli import main

if __name__ == "__main__":
    sys.exit(main())
