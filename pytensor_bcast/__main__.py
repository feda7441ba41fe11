"""The command line: `python -m pytensor_bcast audit`."""

import sys

from pytensor_bcast.diagnostics.audit.command import main

if __name__ == "__main__":
    sys.exit(main())
