"""The ways in which an operator can run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import onnx_ir as ir

from opwright.dtypes import usage_name
from opwright.registry.node_types import KernelFacts, kernel_facts, native_dtypes, node_types
from opwright.registry.options import Options
from opwright.registry.values import attribute_values, dtype_name

if TYPE_CHECKING:
    from opwright.rewrite.emitter import Emitter

DOMAIN = "ai.opwright"
ML_DOMAIN = "ai.onnx.ml"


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

    op_type: str
    family: str = field(init=False)
    dtypes: tuple[str, ...] = ()
    """By default, all that the node takes."""
    vectorised: bool = True
    half_inputs: tuple[int, ...] = ()
    """Inputs that stay in half precision where the rest of the graph is promoted."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "family", node_types()[self.op_type].family)
        object.__setattr__(self, "dtypes", self.dtypes or native_dtypes(self.op_type))

    def target(self, options: Options) -> dict[str, str]:
        """The attributes that tell a node which instructions it may use."""
        return options.target if self.vectorised else {"isa": "scalar"}

    def kernel_name(self, dtype: str, options: Options) -> str:
        return kernel_facts(self.op_type, (dtype,), tuple(self.target(options).items())).name

    def kernel_of(self, node: ir.Node, options: Options, **changed: str) -> str:
        """The kernel that this node runs, or would run with some attributes changed."""
        return self.facts_of(node, options, **changed).name

    def facts_of(self, node: ir.Node, options: Options, **changed: str) -> KernelFacts:
        attributes = {**attribute_values(node), **changed, **self.target(options)}
        scalars = ((k, v) for k, v in attributes.items() if isinstance(v, int | float | str))
        return kernel_facts(self.op_type, tuple(map(dtype_name, node.inputs)), tuple(scalars))

    def configure(self, node: ir.Node, options: Options) -> str | None:
        """Add this Session's attributes to a node, and return a remark on them."""
        return None

    def obstacle(self, dtype: str, options: Options) -> str | None:
        if self.vectorised and options.isa == "scalar":
            return _why_scalar(options)
        return super().obstacle(dtype, options)


@dataclass(frozen=True, kw_only=True)
class AdaptedBackend(NativeBackend):
    """For another's operator, which runs once it is rewritten around one of our nodes."""

    adapt: Callable[["Emitter", ir.Node], Sequence[ir.Value | None]]
    """Gives the node's outputs, or as many of the first ones as it can have read."""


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
    op_type: str, merit: str, declines: Callable[[ir.Node], str | None] = _takes_any
) -> tuple[Backend, ...]:
    """For an operator that only we compute accurately: without vectors it is still ours."""
    shared: dict[str, Any] = {"op_type": op_type, "merit": merit, "declines": declines}
    return (
        NativeBackend(name="simd", **shared),
        NativeBackend(name="scalar", vectorised=False, last_resort=True, **shared),
    )


def adapted_backends(
    op_type: str,
    merit: str,
    adapt: Callable[["Emitter", ir.Node], Sequence[ir.Value | None]],
    declines: Callable[[ir.Node], str | None] = _takes_any,
    *,
    hosted: tuple[str, ...] = ("float32", "float16", "bfloat16"),
) -> tuple[Backend, ...]:
    """Our node where it covers the form, and else ONNX Runtime's for the ``hosted`` types."""
    ours = AdaptedBackend(name="simd", op_type=op_type, merit=merit, adapt=adapt, declines=declines)
    return ours, OnnxRuntimeBackend(family=ours.family, dtypes=hosted)
