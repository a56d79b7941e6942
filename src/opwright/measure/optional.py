"""Packages that some measurements need, and opwright does not."""

import sys
from importlib import import_module
from typing import Any


class Unavailable(Exception):
    """A measurement needs something that this machine lacks."""


def require(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise Unavailable(f"{package} is not installed (pip install 'opwright[{extra}]')") from None


def require_openvino() -> Any:
    """Without its model converter, which sends a usage event as soon as it is imported."""
    converter = "openvino.tools.ovc"
    if "openvino" in sys.modules:
        return require("openvino", "peers")
    sys.modules[converter] = None  # type: ignore[assignment]
    try:
        return require("openvino", "peers")
    finally:
        del sys.modules[converter]
