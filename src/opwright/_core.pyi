# Written by scripts/generate_stub.py; do not edit.

from collections.abc import Mapping, Sequence
from typing import Any


FORMAT_VERSION: int = ...

MOST_THREADS: int = ...

BUFFER_CACHE_BYTES: int = ...

COMPILER: str = ...

FLAGS: str = ...

REVISION: str = ...

def built_isas() -> list[str]: ...

def cpu_isas() -> list[str]: ...

def known_isas() -> list[str]: ...

def usable_isas() -> list[str]: ...

def resolve_isa(name: str) -> str: ...

def known_features() -> list[str]: ...

def cpu_features() -> list[str]: ...

def default_threads() -> int: ...

def memory_limit() -> int: ...

def buffer_cache_bytes() -> int: ...

def usage() -> dict[str, int]: ...

def multiply_add(isa: str, dtype: str, rounds: int, with_weights: bool = ..., without: str = ...) -> float:
    """
    Run a bare multiply-add loop, as products of that type do, and return the operations done.
    """

def contention() -> float:
    """A number that rises while another thread shares the core."""

def exit_without_destructors() -> None:
    """
    Once Python has finished, end the process without the C exit handlers registered so far.
    """

def trim_heap() -> None:
    """Return freed heap pages to the system."""

class Port:
    """An input or an output."""

    @property
    def name(self) -> str: ...

    @property
    def meaning(self) -> str: ...

    @property
    def optional(self) -> bool: ...

class AttributeSpec:
    @property
    def name(self) -> str: ...

    @property
    def usual(self) -> int | float | str:
        """The default, or an example if it is required."""

    @property
    def meaning(self) -> str: ...

    @property
    def allowed(self) -> list[str]: ...

    @property
    def required(self) -> bool: ...

class TuningParameter:
    @property
    def key(self) -> str: ...

    @property
    def family(self) -> str: ...

    @property
    def dtype(self) -> str: ...

    @property
    def name(self) -> str: ...

    @property
    def default(self) -> int: ...

    @property
    def minimum(self) -> int: ...

    @property
    def maximum(self) -> int: ...

    @property
    def meaning(self) -> str: ...

class Signature:
    @property
    def inputs(self) -> list[str]: ...

    @property
    def outputs(self) -> list[str]: ...

class NodeType:
    @property
    def name(self) -> str: ...

    @property
    def family(self) -> str: ...

    @property
    def inputs(self) -> list[Port]: ...

    @property
    def outputs(self) -> list[Port]: ...

    @property
    def signatures(self) -> list[Signature]: ...

    @property
    def attributes(self) -> list[AttributeSpec]: ...

    @property
    def tuning(self) -> list[TuningParameter]: ...

    @property
    def narrow_inputs(self) -> list[int]: ...

    @property
    def narrows_output(self) -> bool: ...

    @property
    def worker_bytes(self) -> int: ...

    def hosted_name(self, signature: Signature) -> str: ...

def node_types() -> dict[str, NodeType]: ...

def short_names() -> dict[str, str]: ...

class Node:
    """An ai.opwright operator with its attributes bound."""

    def __init__(self, op_type: str, attributes: Mapping[str, int | float | str], label: str = ...) -> None: ...

    def absorb(self, constants: tuple[object, ...]) -> list[int]:
        """
        Offer the constant inputs, with None for the others; returns those that it has kept.
        """

    def kernel_name(self, dtypes: Sequence[str | None]) -> str:
        """The usage name of what runs on inputs of these types."""

    def features(self, dtypes: Sequence[str | None]) -> list[str]:
        """The CPU's features that it may use on inputs of these types."""

    def workspace(self, dtypes: Sequence[str | None], shapes: Sequence[Sequence[int]], threads: int = ...) -> int:
        """
        The bytes that one call needs besides its outputs and each worker's scratch.
        """

    def run(self, inputs: tuple[object, ...], out: object = None, threads: int = 0, outputs: int | None = None) -> Any: ...

def add_compiled_kernel(address: int, family: str, dtype: str, isa: str, outputs: int) -> int:
    """
    The number by which a CompiledKernel node names the function at that address.
    """

class PreparedHandle:
    """Lets ONNX Runtime find a Node by id."""

    def __init__(self, node: Node, threads: int, constants: tuple[object, ...]) -> None:
        """
        It copies the constants, which the graph then leaves out. The other inputs are None.
        """

    @staticmethod
    def bundle(given: int, steps: Sequence[tuple[PreparedHandle, Sequence[int], Sequence[bool]]], results: Sequence[int]) -> PreparedHandle:
        """
        One handle for several, which run in turn. The slots are as in a DirectPlan.
        """

    @property
    def id(self) -> int: ...

class FeedCheck:
    def __init__(self, inputs: Sequence[tuple[str, object, Sequence[int] | None]]) -> None: ...

    def accepts(self, feeds: object | None) -> bool: ...

class DirectPlan:
    def __init__(self, feeds: Sequence[str], constants: Sequence[object], steps: Sequence[tuple[Node, Sequence[int], Sequence[bool]]], outputs: dict[str, int], threads: int) -> None: ...

    def run(self, names: list[str] | None, feeds: dict[str, Any], run_options: object) -> list[Any]: ...

class PointIndex:
    """Points and their codes. It never changes."""

    def __init__(self, attributes: Mapping[str, int | float | str], dtype: str, features: int) -> None: ...

    def extended(self, points: object, expected: int, threads: int) -> PointIndex: ...

    def search(self, queries: object, k: int, threads: int) -> tuple[Any, Any, bool]:
        """The values, the indices, and whether the codes did the work."""

    def points(self) -> Any: ...

    @property
    def count(self) -> int: ...

    @property
    def bytes(self) -> int: ...
