"""The built-in operators: one folder each, whose ``definition`` module registers it."""

from importlib import import_module
from pathlib import Path


def register_all() -> None:
    for definition in sorted(Path(__file__).parent.glob("*/*/definition.py")):
        domain, operator = definition.parts[-3:-1]
        import_module(f"{__name__}.{domain}.{operator}.definition")
