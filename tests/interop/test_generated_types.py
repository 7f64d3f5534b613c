"""The committed types of the dashboard's page and of the Python client match `schemas/`."""

import subprocess
import sys

from support import ROOT


def test_the_generated_types_are_up_to_date():
    command = [sys.executable, ROOT / "scripts/generate_types.py", "--check"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
