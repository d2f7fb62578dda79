"""Every figure of docs/performance.md, in one run. Argument: a checkout of the release, for the first start."""

import subprocess
import sys

RUNS = (
    ["startup", *sys.argv[1:]],
    ["scan"],
    ["encode"],
    ["imvh", "encoding"],
    ["pipeline"],
    ["neighbors"],
    ["graph"],
    ["duplicates"],
    ["reading"],
)

if __name__ == "__main__":
    for name, *arguments in RUNS:
        subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *arguments], check=True)
