"""Scenarios as Python values. It needs tomli-w, and `bareib` on the PATH or named by BAREIB."""

import os
import subprocess

import pytest
import tomli_w


@pytest.fixture
def run(tmp_path):
    """Runs a scenario and returns its steps' output. A failure shows bareib's report."""

    def run(scenario):
        file = tmp_path / "scenario.toml"
        file.write_text(tomli_w.dumps(scenario), encoding="utf-8")
        command = [os.environ.get("BAREIB", "bareib"), "run", file, "--logs", tmp_path]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


@pytest.mark.parametrize("mode", ["datagram", "connected"])
def test_a_large_ping_arrives(run, mode):
    nodes = {f"n{n}": {"os": "bareib", "args": f"ip=10.0.0.{n}/24 mode={mode}"} for n in (1, 2)}
    steps = [{"on": "n1", "run": "ping -c 1 -W 10 -s 8000 10.0.0.2"}]
    assert " 0% packet loss" in run({"node": nodes, "step": steps})
