"""How a benchmark is run."""

from dataclasses import dataclass, field

from opwright.arguments import thread_count
from opwright.measure.timing import WARMUP, at_least, check_amount, check_counts
from opwright.registry.selection import make_options


@dataclass(frozen=True, kw_only=True)
class Settings:
    threads: int = 1
    cpus: tuple[int, ...] | None = None
    isa: str | None = None
    tuning: dict[str, int] = field(default_factory=dict)
    seed: int = 0
    repeat: int | None = None
    """Samples of each candidate; by default as many as fit in half a second, from 5 to 301."""
    warmup: int = WARMUP
    profile_runs: int = 0
    rtol: float | None = None
    """With ``atol``, how far from ONNX Runtime an answer may be; by default it suits the type."""
    atol: float | None = None
    wait: float = 0
    """Seconds for each case to spend on avoiding another thread on its core."""

    def check(self) -> None:
        """Against this machine, which a saved report's settings need not suit."""
        at_least("threads", self.threads, 1)
        thread_count(self.threads)
        make_options(isa=self.isa, tuning=self.tuning)
        check_counts(self.repeat, self.warmup)
        at_least("seed", self.seed, 0)
        at_least("profile_runs", self.profile_runs, 0)
        for name, value in (("rtol", self.rtol), ("atol", self.atol)):
            if value is not None:
                check_amount(name, value)
        check_amount("wait", self.wait)
        if self.wait and self.threads > 1:
            raise ValueError("wait watches one core, so it needs threads=1")
