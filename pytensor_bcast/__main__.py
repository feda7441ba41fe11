"""The command line: `python -m pytensor_bcast COMMAND`."""

import argparse
import sys
from importlib import import_module

#: Each command's module, whose ``main(arguments)`` returns the exit status, and its summary.
_COMMANDS = {
    "audit": (
        "diagnostics.audit.command",
        "find out whether existing code is affected by run-time broadcasting",
    ),
    "run": ("launch.command", "run a program with acceleration on, without editing it"),
    "cache": ("compiler.runtime.cache", "show or clear the cache of compiled code"),
}


def main() -> int:
    """Run the command that the first argument names. It parses the other arguments itself."""
    parser = argparse.ArgumentParser(prog="python -m pytensor_bcast")
    commands = parser.add_subparsers(required=True, dest="command")
    for name, (_, summary) in _COMMANDS.items():
        commands.add_parser(name, help=summary)
    module, _ = _COMMANDS[parser.parse_args(sys.argv[1:2]).command]
    return import_module(f"pytensor_bcast.{module}").main(sys.argv[2:])


if __name__ == "__main__":
    sys.exit(main())
