from collections.abc import Mapping, Sequence
from typing import Any

FORMAT_VERSION: int

MOST_THREADS: int

SCRATCH_BYTES: int

BUFFER_CACHE_BYTES: int

COMPILER: str

FLAGS: str

REVISION: str

def built_isas() -> list[str]: ...
def cpu_isas() -> list[str]: ...
def usable_isas() -> list[str]: ...
def resolve_isa(name: str) -> str: ...
def default_threads() -> int: ...
def memory_limit() -> int: ...
def buffer_cache_bytes() -> int: ...
def usage() -> dict[str, int]: ...
def multiply_add(isa: str, wide: bool, rounds: int) -> float:
    """
    Run a bare multiply-add loop (float64 if wide) and return the operations done.
    """

def exit_without_destructors() -> None:
    """Once Python has finished, end the process without the C exit handlers registered so far."""

def trim_heap() -> None:
    """Return freed heap pages to the system."""

class Node:
    """An ai.opwright operator with its attributes bound."""

    def __init__(
        self, op_type: str, attributes: Mapping[str, int | float | str], label: str = ""
    ) -> None: ...
    def absorb(self, index: int, constant: object) -> bool:
        """Offer a constant input; true if the node kept its own copy."""

    def run(self, inputs: tuple[object, ...], out: object = None, threads: int = 0) -> Any: ...

class PreparedHandle:
    """Lets ONNX Runtime find a Node by id."""

    def __init__(self, node: Node, threads: int) -> None: ...
    @property
    def id(self) -> int: ...

def hosted_name(op_type: str) -> str:
    """What ONNX Runtime and saved models call an ai.opwright operator."""

def tuning_parameters() -> dict[str, tuple[str, str, str, int, int, int, str]]:
    """By key: family, type, name, default, minimum, maximum and meaning."""

class FeedCheck:
    def __init__(self, inputs: Sequence[tuple[str, object, Sequence[int] | None]]) -> None: ...
    def accepts(self, feeds: object | None) -> bool: ...

class DirectPlan:
    def __init__(
        self,
        feeds: Sequence[str],
        constants: Sequence[object],
        steps: Sequence[tuple[Node, Sequence[int]]],
        outputs: dict[str, int],
        threads: int,
    ) -> None: ...
    def run(
        self, names: object | None, feeds: dict[str, Any], run_options: object | None
    ) -> list[Any]: ...
