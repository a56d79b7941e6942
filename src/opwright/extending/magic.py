"""The ``%%kernel`` cell magic."""

from typing import Any

from IPython.core.magic_arguments import argument, magic_arguments, parse_argstring

from opwright.extending.compiled_kernel import CompiledKernel, compile_kernel


def register(shell: Any) -> None:
    @magic_arguments("kernel")
    @argument("op_type", help="an operator that register_operator has described")
    @argument("--domain", help="if several have an operator of that name")
    @argument("--dtype", action="append", help="float32 (the default) or float64; repeatable")
    @argument("--name", help="a variable to keep the kernel in, for its check()")
    def kernel(line: str, cell: str) -> CompiledKernel:
        """Compile the cell's C++, and make it an operator's kernel."""
        given = parse_argstring(kernel, line)
        # The magic's own line is the cell's first, and errors are numbered as the cell is.
        compiled = compile_kernel(
            given.op_type, f"\n{cell}", given.domain, dtypes=given.dtype or "float32"
        )
        if given.name:
            shell.user_ns[given.name] = compiled
        return compiled

    shell.register_magic_function(kernel, "cell", "kernel")
