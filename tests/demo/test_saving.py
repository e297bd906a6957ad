"""A save puts a whole file in place, and leaves nothing else behind for long."""

import subprocess
import sys

from unitybridge._assets import files

KILLED = """
import os, pathlib, sys
from unitybridge._assets import files
with files.writing(pathlib.Path(sys.argv[1])) as file:
    file.write(b"half")
    os._exit(3)
"""


def test_the_next_save_clears_what_a_killed_one_left(tmp_path):
    path, other = tmp_path / "run[1].demo", tmp_path / "other.demo"
    files.save(path, b"old")
    assert subprocess.run([sys.executable, "-c", KILLED, path], check=False).returncode == 3
    assert path.read_bytes() == b"old" and len(list(tmp_path.iterdir())) == 2

    with files.writing(other) as file:
        files.save(path, b"new")
        file.write(b"untouched")
    assert {each.name: each.read_bytes() for each in tmp_path.iterdir()} == {
        path.name: b"new",
        other.name: b"untouched",
    }


def test_two_saves_of_one_path_at_once_give_one_whole_file(tmp_path):
    path = tmp_path / "both.demo"
    with files.writing(path) as file:
        file.write(b"slow")
        files.save(path, b"quick")
        file.write(b"er")
    assert path.read_bytes() in (b"slower", b"quick")
    assert list(tmp_path.iterdir()) == [path]
