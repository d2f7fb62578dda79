"""Every speed ratio, by one command."""

import subprocess
import sys

if __name__ == "__main__":
    for arguments in (["scan"], ["kernels"], ["encode"], ["pipeline"], ["scale", "growth"]):
        subprocess.run([sys.executable, "-m", f"benchmarks.{arguments[0]}", *arguments[1:]], check=True)
