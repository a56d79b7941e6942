"""What released programs rely on. Lines may be added to the record, and never changed."""

import ast
import inspect
import subprocess
import sys
from pathlib import Path

import opwright as ow
from opwright import _core

RECORD = Path(__file__).parent / "data" / "public_surface.txt"


def parameters(function):
    """One line per parameter, so that a new optional one leaves the old lines as they are."""
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        place = "keyword" if parameter.kind == parameter.KEYWORD_ONLY else position
        plain = isinstance(parameter.default, str | int | float | tuple | None)
        default = (
            ""
            if parameter.default is parameter.empty
            else f"={parameter.default!r}"
            if plain
            else "=..."
        )
        yield f"{place}: {parameter.name}{default}"


def surface():
    for module in (ow, ow.backend, ow.bench, ow.lab):
        for name in module.__all__:
            value = getattr(module, name)
            members = {"": value}
            if inspect.isclass(value):
                members |= {f".{n}": m for n, m in vars(value).items() if not n.startswith("_")}
            for suffix, member in members.items():
                yield (title := f"{module.__name__}.{name}{suffix}")
                if callable(member):
                    yield from (f"{title} {line}" for line in parameters(member))


def test_names_and_signatures_are_as_recorded():
    recorded, present = set(RECORD.read_text().splitlines()), set(surface())
    assert not recorded - present, "released names or parameters have changed"
    assert not present - recorded, f"add these lines to {RECORD.name}"


def test_array_kernels_load_nothing_heavy():
    script = "import sys, opwright; opwright.cdist([[1]], [[2]]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "opwright._core" in loaded
    assert not {"ml_dtypes", "onnx", "onnxruntime", "onnx_ir", "matplotlib", "tqdm"} & set(loaded)


def test_the_package_is_typed_and_the_stub_matches_the_extension():
    folder = Path(ow.__file__).parent
    assert (folder / "py.typed").exists()
    statements = ast.parse((folder / "_core.pyi").read_text()).body
    declared = {
        s.target.id if isinstance(s, ast.AnnAssign) else getattr(s, "name", None)
        for s in statements
    }
    assert declared - {None} == {name for name in vars(_core) if not name.startswith("_")}
