"""The ways to run a fake scene: in this process, in a child process, and as a build."""
