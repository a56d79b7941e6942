"""Writes src/opwright/_core.pyi from the installed extension. With --check, only compares."""

import argparse
import sys
from pathlib import Path

from nanobind.stubgen import StubGen

from opwright import _core

STUB = Path(__file__).resolve().parents[1] / "src" / "opwright" / "_core.pyi"


def generated() -> str:
    # The constants' values belong to one build.
    generator = StubGen(_core, max_expr_length=0)
    generator.put(_core)
    return f"# Written by scripts/{Path(__file__).name}; do not edit.\n\n{generator.get()}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    if not parser.parse_args().check:
        STUB.write_text(generated())
    elif STUB.read_text() != generated():
        sys.exit(f"{STUB.name} is out of date; run python scripts/{Path(__file__).name}")
