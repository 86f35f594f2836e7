import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BUILD = ROOT / "build" / os.environ.get("TEST_PRESET", "release")


class Cli:
    """Runs the built program with its own BERTH_HOME."""

    def __init__(self, home):
        self.home = home
        self.build = BUILD
        self.program = BUILD / "bin" / "berth"
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("BERTH_")}
        self.env["BERTH_HOME"] = str(home)

    def __call__(self, *args, status=0, env=None, stdin="", timeout=120):
        result = subprocess.run(
            [self.program, *map(str, args)],
            env=self.env | (env or {}),
            input=stdin,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result


@pytest.fixture
def berth(tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    return Cli(home)
