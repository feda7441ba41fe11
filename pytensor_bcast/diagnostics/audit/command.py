"""`python -m pytensor_bcast audit`: run the program as `python` would, and report."""

import argparse
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from tempfile import TemporaryDirectory

from pytensor_bcast.diagnostics.audit import journal, report, startup

_DESCRIPTION = """\
Run a script or a module on stock PyTensor, with the same behaviour, results and output as under
plain `python`. Afterwards list, on stderr, each place where an unknown length was stretched, or a
mismatch was dropped, and stock did not raise. Each comes with its line, its operands, stock's
result and, where it can be computed, the right one.
"""
_EPILOG = """\
The exit status is 1 if there is any such place, and otherwise the program's own.

examples:
  python -m pytensor_bcast audit fit.py --draws 100
  python -m pytensor_bcast audit -m pytest tests -q
"""


def main(program: Sequence[str]) -> int:
    """Audit the program that some arguments of `python` name, and return the exit status."""
    _check(program)
    with TemporaryDirectory(prefix="pytensor_bcast_audit_") as folder:
        path = [*startup.__path__, *filter(None, [os.environ.get("PYTHONPATH")])]
        ours = {"PYTHONPATH": os.pathsep.join(path), "PYTENSOR_BCAST_AUDIT_PREFIX": sys.prefix}
        status = _run(program, {**os.environ, **ours, journal.FOLDER: folder})
        entries = journal.read(folder)
    if not entries:
        sys.exit("Nothing was audited: Python ignored PYTHONPATH. Run it without -E, -I and -S.")
    print(report.text(entries), file=sys.stderr)
    if report.places(entries):
        return 1
    if status < 0:  # End by the same signal, as a shell expects.
        with suppress(OSError):  # SIGKILL has no handler to reset.
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    return status


def _check(arguments: Sequence[str]) -> None:
    """Exit unless a script or a module is given. All that follows it is the program's."""
    audit = argparse.ArgumentParser(
        prog="python -m pytensor_bcast audit",
        usage="%(prog)s [-h] (script.py | -m module) [args ...]",
        description=_DESCRIPTION,
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    audit.add_argument("-m", dest="module", metavar="module", help="run a module, as `python -m`")
    audit.add_argument("script", nargs="?", metavar="script.py", help="the script to run")
    given = audit.parse_args(arguments[: 2 if "-m" in arguments[:1] else 1])
    if not given.module and not given.script:
        audit.error("give a script, or -m and a module")


def _run(program: Sequence[str], environment: Mapping[str, str]) -> int:
    """Run Python with this interpreter's options and open files, and pass signals on to it."""
    options = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    options += ["-u"] if getattr(sys.stdout, "write_through", False) else []
    child = subprocess.Popen([sys.executable, *options, *program], env=environment, close_fds=False)

    def pass_on(number: int, frame: object) -> None:
        if number != signal.SIGINT or not _has_terminal():
            child.send_signal(number)

    signal.signal(signal.SIGTERM, pass_on)
    signal.signal(signal.SIGINT, pass_on)
    return child.wait()


def _has_terminal() -> bool:
    """Whether Ctrl-C reaches this process, and so the program as well."""
    if sys.platform == "win32":
        return True
    with suppress(OSError), open("/dev/tty", "rb") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
