"""The module that every fake build starts. Builds that users keep name it, so it stays here."""

from unitybridge.testing._players.child import run

if __name__ == "__main__":
    run()
