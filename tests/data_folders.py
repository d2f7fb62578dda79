"""Where the public data sets lie."""

import os
import sys
from pathlib import Path


def folder_from(variable: str) -> Path:
    if variable not in os.environ:
        sys.exit(f"set {variable}; see docs/benchmarks.md")
    return Path(os.environ[variable])
