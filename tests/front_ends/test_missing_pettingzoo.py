"""Without a PettingZoo that works, the error names the extra."""

import os
import subprocess
import sys


def test_the_release_that_mlagents_pins_is_refused_with_the_extra(tmp_path):
    record = tmp_path / "pettingzoo-1.15.0.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: pettingzoo\nVersion: 1.15.0\n")
    done = subprocess.run(
        [sys.executable, "-c", "from unitybridge import UnityAECEnv"],
        env={**os.environ, "PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    last = done.stderr.splitlines()[-1]
    assert last.startswith("ImportError") and "unitybridge[pettingzoo]" in last and "1.15.0" in last
