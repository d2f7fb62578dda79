"""Every figure of docs/performance.md, in one run. Argument: a checkout of the release."""

import subprocess
import sys

RUNS = (
    ["startup", *sys.argv[1:]],
    ["scan"],
    ["encode"],
    ["imvh", "encoding"],
    ["pipeline"],
    ["neighbors", "--release", *sys.argv[1:], "--again", "release"],
    ["graph", "--again"],
    ["duplicates"],
    ["reading"],
)

if __name__ == "__main__":
    for name, *arguments in RUNS:
        subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *arguments], check=True)
