"""This machine and this build, and which kernels have run on them."""

import platform
import threading
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from opwright import _core, system

_python_calls: Counter[str] = Counter()
_python_calls_lock = threading.Lock()
system.hold_across_forks(_python_calls_lock)


@dataclass(frozen=True)
class CpuInfo:
    name: str
    isas: tuple[str, ...]
    """The usable instruction sets, best last: built, supported, and within ``OPWRIGHT_ISA``."""
    built: tuple[str, ...]
    supported: tuple[str, ...]
    threads: int
    """The default thread count: the CPUs in the affinity mask, capped by the cgroup's quota."""
    features: tuple[str, ...] = ()
    """What the CPU adds to its instruction sets, such as VNNI. ``disable`` takes these names."""


@cache
def _cpu_name() -> str:
    listing = Path("/proc/cpuinfo")
    for line in listing.read_text().splitlines() if listing.exists() else ():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def cpu_info() -> CpuInfo:
    """What opwright can use here."""
    return CpuInfo(
        name=_cpu_name(),
        isas=tuple(_core.usable_isas()),
        built=tuple(_core.built_isas()),
        supported=tuple(_core.cpu_isas()),
        threads=_core.default_threads(),
        features=tuple(_core.cpu_features()),
    )


def kernel_usage() -> Counter[str]:
    """Kernel calls in this process so far, by usage name. Subtract two to see what ran between."""
    with _python_calls_lock:
        return Counter(_core.usage()) + _python_calls


def count_python_call(usage_name: str) -> None:
    with _python_calls_lock:
        _python_calls[usage_name] += 1


def library_path() -> str:
    """The custom-operator library, for ``SessionOptions.register_custom_ops_library``."""
    return str(Path(_core.__file__).with_name(system.LIBRARY))
