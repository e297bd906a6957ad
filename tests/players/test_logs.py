"""What an error quotes of a player's log, and which exceptions are found in it."""

import sys
from collections import Counter

import pytest

from unitybridge import Player, PlayerError, UnityEnv
from unitybridge._links import log_text

START = """\
[UnityMemory] Configuration Parameters - Can be set up in boot.config
    "memorysetup-bucket-allocator-granularity=16"
Mono path[0] = '/games/Golf_Data/Managed'
Initialize engine version: 6000.0.1f1 (0123456789ab)
NullGfxDevice:
    Renderer: Null Device
ERROR: Shader Sprites/Default shader is not supported on this GPU
Setting up 2 worker threads for Enlighten.
  Thread -> id: 7f00 -> priority: 1
Registered Communicator in Agent.
Unknown side channel data received. Channel Id is : 7f3c1b52-9d64-4e0a-b8a7-5c2e6d41f903
"""
FALLBACK = "Fallback handler could not load library /games/Golf_Data/Mono/libdl.so\n"
END = "Memory Statistics:\n[ALLOC_TEMP_TLS] TLS Allocator\n" + "      Overflow Count 0\n" * 300
LOGGED = """\
Hole 3 has no flag
UnityEngine.StackTraceUtility:ExtractStackTrace ()
UnityEngine.Debug:LogError (object)
Course:Build (int) (at /home/me/Golf/Assets/Course.cs:40)

(Filename: /home/me/Golf/Assets/Course.cs Line: 40)

"""
STEP = "  at Unity.MLAgents.Agent.AgentStep () [0x00021] in <1fc4>:0 \n"


def thrown(what="NullReferenceException: No club", where="Golfer.Swing"):
    stack = f"  at {where} (System.Int32 n) [0x0004e] in <63f3>:0 \n{STEP}"
    return f"{what}\n{stack} \n(Filename: <63f3> Line: 0)\n\n"


def quoted(log, tmp_path):
    """The lines that the error quotes of a player that writes this log and exits."""
    (written := tmp_path / "written.log").write_bytes(log.encode())
    copy = [sys.executable, "-c", "import shutil, sys; shutil.copy(sys.argv[1], sys.argv[-1])"]
    with pytest.raises(PlayerError) as caught:
        UnityEnv(Player(written, command=copy, log_dir=tmp_path))
    assert all(f"  | {line}" in str(caught.value) for line in caught.value.log_tail.splitlines())
    return caught.value.log_tail.splitlines()


@pytest.mark.parametrize("newline", ["\n", "\r\n"], ids=["unix", "windows"])
def test_an_error_quotes_the_games_lines_however_much_noise_follows(tmp_path, newline):
    log = START + "Score:3 (best)\n" + LOGGED + thrown() + FALLBACK * 500 + END

    assert quoted(log.replace("\n", newline), tmp_path) == [
        "Score:3 (best)",
        "Hole 3 has no flag",
        "  at Course:Build, Course.cs:40",
        "NullReferenceException: No club",
        "  at Golfer.Swing",
    ]


def test_a_line_that_repeats_does_not_bury_the_first_cause(tmp_path):
    assert quoted("The level did not load\n" + thrown() * 3000, tmp_path) == [
        "The level did not load",
        "NullReferenceException: No club (3,000 times)",
        "  at Golfer.Swing",
    ]


def test_a_log_of_noise_alone_is_not_quoted(tmp_path):
    assert quoted(START + FALLBACK + END, tmp_path) == []


def test_a_long_log_is_cut_to_its_last_lines_and_a_long_entry_to_its_ends():
    crash = "Native stacktrace:\n" + "".join(f"\tframe {n}\n" for n in range(90))
    lines = log_text.tail("".join(f"line {n}\n" for n in range(99)) + crash).splitlines()

    assert len(lines) == 20 and lines[10:12] == ["line 98", "Native stacktrace:"]
    assert lines[-1] == "\tframe 89"


def test_exceptions_are_grouped_by_type_and_by_the_games_first_stack_line():
    index = "ArgumentOutOfRangeException: Hole {}\nParameter name: index\n"
    index += "  at System.ThrowHelper.Throw () [0x00000] in <9a>:0 "
    log = START + thrown() + LOGGED + thrown(where="Caddy.Walk") + thrown()
    log += thrown(index.format(19)) + thrown(index.format(20)) + "Exception: No stack\n"
    log += "Caught a TimeoutException: trying again\nGRPC Exception: Disconnecting.\n"

    assert {str(each): count for each, count in log_text.exceptions(log).items()} == {
        "NullReferenceException: No club (at Golfer.Swing)": 2,
        "NullReferenceException: No club (at Caddy.Walk)": 1,
        "ArgumentOutOfRangeException: Hole 19 (at Golfer.Swing)": 2,
        "Exception: No stack": 1,
    }


@pytest.mark.parametrize("newline", ["\n", "\r\n"], ids=["unix", "windows"])
def test_a_log_gives_the_same_exceptions_wherever_a_read_cuts_it(newline):
    log = (thrown() + LOGGED + thrown(where="Caddy.Walk")).replace("\n", newline)

    for cut in range(len(log)):
        finished, rest = log_text.split_unfinished(log[:cut])
        found = sum(map(log_text.exceptions, (finished, rest + log[cut:])), Counter())
        assert found == log_text.exceptions(log) and len(found) == 2
