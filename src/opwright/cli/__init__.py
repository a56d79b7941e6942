"""The ``opwright`` command."""

import os
import sys
from collections.abc import Sequence

from opwright.cli.parser import UsageError, make_parser
from opwright.output.tables import cell_text

_FAILED, _MISUSED, _INTERRUPTED, _PIPE_CLOSED = 1, 2, 130, 141


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status. A mistake is one line on stderr."""
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")  # not every terminal has × and µ
    try:
        options = make_parser().parse_args(arguments)
        from opwright.cli import commands  # slow, and --help does not need it

        script = commands.prepare_script(options) if options.command == "run" else None
        if script is None:
            getattr(commands, options.command)(options)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes once more on exit, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except UsageError as error:
        return _fail(str(error), _MISUSED)
    except OSError as error:
        return _fail(f"{error.filename!r}: {error.strerror}" if error.filename else str(error))
    except MemoryError as error:
        return _fail(f"out of memory. {error}")
    except (ValueError, TypeError) as error:
        return _fail(str(error))
    except (KeyboardInterrupt, ImportError) as error:
        # An extension module that is interrupted while it loads raises ImportError.
        if not any(isinstance(e, KeyboardInterrupt) for e in (error, error.__cause__)):
            raise
        return _fail("interrupted", _INTERRUPTED)
    if script:
        script()
    return 0


def _fail(message: str, status: int = _FAILED) -> int:
    print(f"opwright: {cell_text(' '.join(message.split()))}", file=sys.stderr)
    return status
