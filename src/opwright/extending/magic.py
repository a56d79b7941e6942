"""The ``%%kernel`` cell magic."""

from typing import Any

from IPython.core.magic_arguments import MagicArgumentParser

from opwright.extending.compiled_kernel import CompiledKernel, compile_kernel


def register(shell: Any) -> None:
    parser = MagicArgumentParser("kernel")
    add = parser.add_argument
    add("op_type", help="an operator that register_operator has described")
    add("--domain", help="if several have an operator of that name")
    add("--dtype", action="append", help="float32 (the default) or float64; repeatable")
    add("--name", help="a variable to keep the kernel in, for its check()")

    def kernel(line: str, cell: str) -> CompiledKernel:
        """Compile the cell's C++, and make it an operator's kernel."""
        given = parser.parse_argstring(line)
        # The magic's own line is the cell's first, and errors are numbered as the cell is.
        compiled = compile_kernel(
            given.op_type, f"\n{cell}", given.domain, dtypes=given.dtype or "float32"
        )
        if given.name:
            shell.user_ns[given.name] = compiled
        return compiled

    kernel.__doc__ = f"{kernel.__doc__}\n\n{parser.format_help()}"
    shell.register_magic_function(kernel, "cell", "kernel")
