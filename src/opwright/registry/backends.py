"""The ways in which an operator can run."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from opwright.dtypes import usage_name
from opwright.registry.options import Options

DOMAIN = "ai.opwright"


def _takes_any(node: ir.Node) -> str | None:
    return None


@dataclass(frozen=True, kw_only=True)
class Backend:
    name: str
    family: str
    """The first part of its kernels' names."""
    dtypes: tuple[str, ...]
    merit: str
    """Why a node is routed here."""
    declines: Callable[[ir.Node], str | None] = _takes_any
    """Why a node is better off elsewhere, judged from its attributes and its weights' shapes."""
    last_resort: bool = False
    """Registered only where no earlier native backend is."""
    on_request: bool = False
    """Registered only for a Session that asks for it by name."""
    warning: str | None = None

    def kernel_name(self, dtype: str, options: Options) -> str:
        return usage_name(self.family, dtype, self.name)

    def obstacle(self, dtype: str, options: Options) -> str | None:
        """The routing predicate: why this build, CPU and Session cannot reach the kernel, if so."""
        if self.on_request and options.backend != self.name:
            return f"the {self.name} backend runs only when asked for by name"
        for name in self.names(dtype, options):
            if name in options.disable:
                return f"{name!r} is disabled"
        return None

    def names(self, dtype: str, options: Options) -> tuple[str, ...]:
        """What ``disable`` may call this kernel."""
        kernel = self.kernel_name(dtype, options)
        return self.name, self.family, kernel.rpartition(".")[0], kernel


@dataclass(frozen=True, kw_only=True)
class OnnxRuntimeBackend(Backend):
    """ONNX Runtime's own kernel."""

    name: str = "onnxruntime"
    merit: str = ""

    def names(self, dtype: str, options: Options) -> tuple[str, ...]:
        return ()  # the host itself cannot be switched off


@dataclass(frozen=True, kw_only=True)
class PythonBackend(Backend):
    """A callable on NumPy arrays, with the node's attributes as keywords."""

    function: Callable[..., Any]


@dataclass(frozen=True, kw_only=True)
class NativeBackend(Backend):
    """A node of the C++ library, of the same name in the ai.opwright domain."""

    vectorised: bool = True
    half_inputs: tuple[int, ...] = ()
    """Inputs that stay in half precision where the rest of the graph is promoted."""

    def isa(self, dtype: str, options: Options) -> str:
        return options.isa.removesuffix("_bf16") if self.vectorised else "scalar"

    def kernel_name(self, dtype: str, options: Options) -> str:
        return usage_name(self.family, dtype, self.isa(dtype, options))

    def configure(self, node: ir.Node, dtype: str, options: Options) -> tuple[str, str, str | None]:
        """Add this Session's attributes to a node; return its type and ISA, and a remark."""
        return dtype, options.isa, None

    def obstacle(self, dtype: str, options: Options) -> str | None:
        if self.vectorised and options.isa == "scalar":
            return _why_scalar(options)
        return super().obstacle(dtype, options)


def _why_scalar(options: Options) -> str:
    cpu = options.cpu
    offered = [isa for isa in cpu.supported if isa != "scalar"]
    if not offered:
        return "this CPU has none of the vector instruction sets that the kernels need"
    if not set(offered) & set(cpu.built):
        return f"this CPU has {offered[-1]}, but this build has no kernels for it"
    if cpu.isas == ("scalar",):
        return "OPWRIGHT_ISA rules out the vector kernels"
    return "isa='scalar' rules out the vector kernels"


def native_everywhere(
    family: str,
    dtypes: tuple[str, ...],
    merit: str,
    declines: Callable[[ir.Node], str | None] = _takes_any,
) -> tuple[Backend, ...]:
    """For an operator that only we compute accurately: without vectors it is still ours."""
    shared: dict[str, Any] = {
        "family": family,
        "dtypes": dtypes,
        "merit": merit,
        "declines": declines,
    }
    return (
        NativeBackend(name="simd", **shared),
        NativeBackend(name="scalar", vectorised=False, last_resort=True, **shared),
    )
