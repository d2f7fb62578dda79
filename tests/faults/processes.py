"""Real schedulers, workers and drivers on loopback. They fork from a warm process, so that hundreds can be started."""

import asyncio
import logging
import multiprocessing
import socket
import time
from collections.abc import Callable
from typing import Any, Self

from distributed import Client, Scheduler, Worker

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["tests.faults.warm"])


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_for(condition: Callable[[], Any], seconds: float = 60) -> None:
    give_up = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < give_up, "waited in vain"
        time.sleep(0.02)


def _serve(port: int, is_worker: bool) -> None:
    async def main() -> None:
        options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "dashboard": False}
        address = f"tcp://127.0.0.1:{port}"
        async with (
            Worker(address, nthreads=1, memory_limit="1GiB", **options)
            if is_worker
            else Scheduler(port=port, **options) as node
        ):
            await node.finished()

    logging.disable()
    asyncio.run(main())


def start(function: Callable[..., Any], *args: Any) -> Any:
    process = CONTEXT.Process(target=function, args=args, daemon=True)
    process.start()
    return process


class Cluster:
    def __init__(self, n_workers: int = 2) -> None:
        port = free_port()
        self.address, self._port, self.scheduler, self.workers = (
            f"tcp://127.0.0.1:{port}",
            port,
            start(_serve, port, False),
            [],
        )
        self.client = Client(self.address, set_as_default=False)
        self.grow_to(n_workers)

    def grow_to(self, n_workers: int) -> None:
        self.workers = [worker for worker in self.workers if worker.is_alive()]
        wait_for(lambda: len(self.client.nthreads()) == len(self.workers))
        self.workers += [start(_serve, self._port, True) for _ in range(n_workers - len(self.workers))]
        wait_for(lambda: len(self.client.nthreads()) == n_workers)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.client.close(timeout=5)
        for process in (*self.workers, self.scheduler):
            process.kill()
            process.join()
