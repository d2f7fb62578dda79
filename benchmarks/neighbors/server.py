"""An object in a process of its own, whose methods are called through pipes."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

CHECKOUT = Path(__file__).resolve().parents[2]


class Server:
    """Calls `make` in a fresh interpreter with `env` added, and then the methods of its result."""

    def __init__(self, make: Callable[[], Any], env: dict[str, str]) -> None:
        command, pipe = [sys.executable, "-m", __name__], subprocess.PIPE
        self._process = subprocess.Popen(command, cwd=CHECKOUT, env=os.environ | env, stdin=pipe, stdout=pipe)
        self._send(make)

    def _send(self, message: Any) -> None:
        pickle.dump(message, self._process.stdin)
        self._process.stdin.flush()

    def call(self, method: str, *arguments: Any) -> Any:
        try:
            self._send((method, arguments))
            return pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError):
            sys.exit(f"a side's process ended with status {self._process.wait()} in `{method}`")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self._process.kill()
        self._process.communicate()


def serve() -> None:
    requests, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a library prints must not land among the replies.
    served = pickle.load(requests)()
    while requests.peek(1):
        method, arguments = pickle.load(requests)
        pickle.dump(getattr(served, method)(*arguments), replies)
        replies.flush()


if __name__ == "__main__":
    serve()
