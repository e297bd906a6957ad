"""Unity's demonstration files (.demo), as the transitions that `UnityEnv` would have given."""

from unitybridge.demo._demo import Demo
from unitybridge.demo._read import read
from unitybridge.demo._write import write

__all__ = ["Demo", "read", "write"]
