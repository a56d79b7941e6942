"""The command's arguments."""

import argparse
import re
from typing import Any, NoReturn

from opwright import __version__

_MOST_CPUS = 1 << 16


class UsageError(Exception):
    pass


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see '{self.prog} --help')")


def _dimension(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not name or not size.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=N with a whole N, as in batch=8")
    return name, int(size)


def _cpus(text: str) -> tuple[int, ...]:
    cpus: set[int] = set()
    for part in text.split(","):
        match = re.fullmatch(r"(\d+)(?:-(\d+))?", part.strip())
        if not match or not int(match[1]) <= int(match[2] or match[1]) < _MOST_CPUS:
            raise argparse.ArgumentTypeError(f"{text!r} is not a list of CPUs, such as 0,2-3")
        cpus.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return tuple(sorted(cpus))


def _repeatable(metavar: str, meaning: str) -> dict[str, Any]:
    return {"action": "append", "default": [], "metavar": metavar, "help": f"{meaning}; repeatable"}


def _add_threads(command: argparse.ArgumentParser, default: int | None) -> None:
    meaning = f"threads for each runtime (default: {default or 'all CPUs'})"
    command.add_argument("--threads", type=int, default=default, metavar="N", help=meaning)


def _add_isa(command: argparse.ArgumentParser) -> None:
    command.add_argument("--isa", metavar="NAME", help="our instruction set (default: the best)")


def _add_plot(command: argparse.ArgumentParser) -> None:
    command.add_argument("--plot", metavar="FILE", help="save a picture: .png, .svg or .pdf")


def _add_model(command: argparse.ArgumentParser) -> None:
    command.add_argument("model", metavar="MODEL.onnx")
    _add_session_options(command)


def _add_session_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--precision", default="exact", help="or fp16, bf16 or int8, which trade accuracy")
    add("--padding", default="keep", help="skip leaves padded tokens out, and zeroes their outputs")
    _add_routing(command)


def _add_routing(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    _add_isa(command)
    add("--keep-exact", **_repeatable("NODE", "a node whose precision is never lowered"))
    add("--backend", metavar="NAME", help="a backend to try first")
    add("--disable", **_repeatable("NAME", "a backend, kernel or fusion to leave out"))


def _add_sampling(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--repeat", type=int, metavar="N", help="samples (default: more for quicker work)")
    add("--warmup", type=int, default=2, metavar="N", help="untimed calls first (default: 2)")
    add("--seed", type=int, default=0, metavar="N", help="for the made-up inputs (default: 0)")


def _add_inputs(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add(
        "--inputs",
        metavar="FILE",
        help=".npz, .npy, .pb or a folder of .pb (default: made-up ones)",
    )
    add("--dim", type=_dimension, **_repeatable("NAME=N", "a dimension of the made-up inputs"))
    _add_threads(command, None)
    _add_plot(command)


def _add_compare(command: argparse.ArgumentParser) -> None:
    _add_model(command)
    _add_inputs(command)
    _add_sampling(command)
    command.add_argument("--json", metavar="FILE", help="save the result, with every sample")


def _add_trace(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    _add_model(command)
    _add_inputs(command)
    add("--runtime", default="opwright", help="or onnxruntime, to trace it without opwright")
    add("--all", action="store_true", help="list every value, not only the worst")


def _add_tradeoffs(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("model", metavar="MODEL.onnx")
    _add_routing(command)
    _add_inputs(command)
    add("--error", metavar="MEASURE", help="cosine, labels or relative (default: by the output)")
    add("--budget", type=float, metavar="X", help="find the fastest options within this error")
    add("--repeat", type=int, metavar="N", help="samples (default: more for quicker work)")
    add("--no-memory", action="store_true", help="skip measuring memory, which is slow")


def _add_bench(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add(
        "suites",
        nargs="+",
        metavar="SUITE",
        help="such as attention, cdist, gemm, models or load; or all",
    )
    add("--list", action="store_true", help="list the cases instead of running them")
    add("--case", **_repeatable("PATTERN", "a case's name, its start up to a dash, or a glob"))
    add("--dtype", **_repeatable("TYPE", "only this element type, such as float32"))
    add("--cpus", type=_cpus, metavar="LIST", help="pin both runtimes to these CPUs, as in 0,2-3")
    _add_threads(command, 1)
    _add_isa(command)
    _add_sampling(command)
    add(
        "--wait",
        type=float,
        default=0,
        metavar="SECONDS",
        help="for an unshared core, in each case",
    )
    add("--rtol", type=float, metavar="X", help="relative tolerance against ONNX Runtime")
    add("--atol", type=float, metavar="X", help="absolute tolerance against ONNX Runtime")
    add("--profile-runs", type=int, default=0, metavar="N", help="profile N more, untimed runs")
    add("--baseline", metavar="OLD.json", help="compare with an earlier report")
    add("--enforce", action="store_true", help="exit with 1 on a wrong answer or a slow case")
    add("--output", metavar="FILE.json", help="save the report, with every sample")
    _add_plot(command)


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="opwright", description="Fast, accurate ONNX operators, beside ONNX Runtime."
    )
    parser.add_argument("--version", action="version", version=f"opwright {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=purpose, description=purpose)

    demo = command("demo", "compare built-in models with ONNX Runtime")
    _add_threads(demo, 1)
    _add_plot(demo)
    command("info", "show this machine, this build and the kernels")
    _add_compare(command("compare", "time a model here and in ONNX Runtime, and compare answers"))
    _add_tradeoffs(command("tradeoffs", "show the speed, memory and error of each precision"))
    _add_trace(command("trace", "find the nodes that add the most error"))
    explain = command("explain", "show what runs each node of a model, and why")
    _add_model(explain)
    explain.add_argument("--summary", action="store_true", help="group like nodes, on one screen")
    optimize = command("optimize", "rewrite a model for ONNX Runtime with opwright's library")
    _add_model(optimize)
    optimize.add_argument("destination", nargs="?", metavar="OUT.onnx", help="the same as -o")
    optimize.add_argument("-o", "--output", metavar="OUT.onnx", help="the file to write")
    run = command("run", "run a Python script, with opwright in each of its ONNX Runtime sessions")
    _add_session_options(run)
    run.add_argument("script", metavar="SCRIPT.py")
    run.add_argument("arguments", nargs=argparse.REMAINDER, help="for the script")
    _add_bench(command("bench", "run benchmark suites"))
    return parser
