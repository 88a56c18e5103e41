"""The entry point. It needs only the standard library, and starts again in a Python that has the peers."""

import os
import sys

from . import install, options

if __name__ == "__main__":
    chosen = options.parse()
    if os.environ.get("AMPDB_PEERS_READY") is None:
        python = str(chosen.python or install.python(chosen.cache))
        environment = {**os.environ, "AMPDB_PEERS_READY": "1"}
        os.execve(python, [python, "-m", __package__, *sys.argv[1:]], environment)

    from . import run

    sys.exit(run.main(chosen))
