"""Runs scripts in a fresh process."""

import subprocess
import sys
from pathlib import Path


def python(script, **options):
    """What it prints. It must end without a word on stderr, and fails rather than hangs."""
    done = subprocess.run(
        [sys.executable, "-W", "ignore::DeprecationWarning", "-c", script],
        cwd=Path(__file__).parent.parent,
        capture_output=True,
        text=True,
        timeout=120,
        **options,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout
