"""What a figure depends on: the build, the machine and the policies that both sides ran under."""

import os
import platform
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

import opwright
from opwright import _core
from opwright.machine import cpu_info
from opwright.measure.stock import spinning_like

_PACKAGES = (
    *("numpy", "ml_dtypes", "onnx", "onnx-ir", "onnxruntime", "onnxscript"),
    *("scikit-learn", "skl2onnx", "faiss-cpu", "openvino"),
)


@dataclass(frozen=True)
class Environment:
    date: str
    revision: str
    compiler: str
    flags: str
    system: str
    cpu: str
    isas: tuple[str, ...]
    isa: str
    threads: int
    affinity: tuple[int, ...]
    packages: dict[str, str]
    allocator_policy: str
    execution_policy: str

    @property
    def setting(self) -> str:
        return f"{self.cpu}, {self.isa}, {self.threads} thread{'s' * (self.threads > 1)}"


def describe_environment(isa: str | None = None, threads: int | None = None) -> Environment:
    cpu = cpu_info()
    packages = {"python": platform.python_version(), "opwright": opwright.__version__}
    for name in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            packages[name] = metadata.version(name)
    return Environment(
        date=datetime.now(UTC).isoformat(timespec="seconds"),
        revision=_core.REVISION,
        compiler=_core.COMPILER,
        flags=_core.FLAGS,
        system=f"{platform.system()} {platform.machine()}",
        cpu=cpu.name,
        isas=cpu.isas,
        isa=isa or cpu.isas[-1],
        threads=threads or cpu.threads,
        affinity=tuple(sorted(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else (),
        packages=packages,
        allocator_policy=(
            "every run allocates its outputs, which are freed before the next; ONNX Runtime reuses "
            f"its arena, and opwright a pool of at most {_core.BUFFER_CACHE_BYTES >> 20} MiB"
        ),
        execution_policy=(
            f"sequential; intra_op_num_threads={threads or cpu.threads}; all graph optimisations; "
            f"idle threads beside a direct plan: {spinning_like('direct')}, "
            f"and beside any other: {spinning_like('hosted')}"
        ),
    )


@contextmanager
def pinned(cpus: Collection[int] | None) -> Iterator[None]:
    """Keep every thread of this process on these CPUs, those that are already running too."""
    if cpus is None:
        yield
        return
    if not hasattr(os, "sched_setaffinity"):
        raise ValueError("this system cannot pin a process to CPUs")
    allowed = os.sched_getaffinity(0)
    if not cpus or not allowed.issuperset(cpus):
        raise ValueError(f"cannot run on CPUs {list(cpus)}; this process may use {sorted(allowed)}")
    try:
        _pin_threads(cpus)
        yield
    finally:
        _pin_threads(allowed)


def _pin_threads(cpus: Collection[int]) -> None:
    for task in Path("/proc/self/task").iterdir():
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(task.name), cpus)
