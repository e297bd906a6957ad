"""The `unitybridge` command as it is installed, to be run in this process."""

from importlib.metadata import entry_points

main = entry_points(group="console_scripts")["unitybridge"].load()
