"""A scheduler, two workers, S3 and the driver, each in its own network namespace, on a bridge in another."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from distimvh import train
from tests.faults.outcome import Outcome
from tests.faults.processes import wait_for
from tests.faults.s3 import environment
from tests.faults.scenario import X

HOSTS = {name: f"10.77.0.{number}" for number, name in enumerate(("s3", "scheduler", "w1", "w2", "driver"), 1)}
SCHEDULER = f"tls://{HOSTS['scheduler']}:8786"
BIN = Path(sys.executable).parent
DEADLINE = 16


def _kind(host: str) -> str:
    return f"distimvh-{os.getpid()}-{host}"


def _ip(host: str, command: str) -> None:
    subprocess.run(["ip", "-n", _kind(host), *command.split()], check=True)


@contextmanager
def _hosts() -> Iterator[None]:
    with ExitStack() as stack:
        for host in ("switch", *HOSTS):
            subprocess.run(["ip", "netns", "add", _kind(host)], check=True)
            stack.callback(subprocess.run, ["ip", "netns", "delete", _kind(host)])
        _ip("switch", "link add br0 up type bridge")
        for host, address in HOSTS.items():
            _ip("switch", f"link add to-{host} up master br0 type veth peer name eth0 netns {_kind(host)}")
            for command in (f"addr add {address}/24 dev eth0", "link set eth0 up", "link set lo up"):
                _ip(host, command)
        yield


def tls_environment(folder: Path) -> dict[str, str]:
    subprocess.run([Path(__file__).parents[2] / "deploy/make-certs.sh", folder], check=True, capture_output=True)
    return dict(line.removeprefix("export ").split("=") for line in (folder / "tls.env").read_text().splitlines())


def separate_hosts(folder: Path) -> Outcome:
    plain, tls = os.environ | environment(f"http://{HOSTS['s3']}:5000"), tls_environment(folder / "tls")
    np.save(folder / "x.npy", X)
    np.save(folder / "q.npy", np.tile(X, (12, 1)))
    train(X, "itq", 32, output=folder / "m.npz")

    def launch(host: str, program: str, *args: Any, env: Any = plain | tls) -> subprocess.Popen[str]:
        # Servers get an empty mount over the data folder, with only the certificates left in it.
        hide = f'cd {folder}/tls && mount -t tmpfs none {folder} && cp -a . {folder}/tls && cd / && exec "$@"'
        wrapper = [] if host == "driver" else ["sh", "-c", hide, "sh"]
        output = subprocess.PIPE if host == "driver" else subprocess.DEVNULL
        command = ["ip", "netns", "exec", _kind(host), *wrapper, BIN / program, *map(str, args)]
        process = stack.enter_context(subprocess.Popen(command, env=env, stdout=output, stderr=output, text=True))
        stack.callback(process.kill)
        return process

    def drive(*args: Any, code: int = 0, **options: Any) -> str:
        output, errors = (process := launch("driver", "distimvh", *args, **options)).communicate(timeout=120)
        assert process.returncode == code and "Traceback" not in errors, errors
        return errors if code else output

    with _hosts(), ExitStack() as stack:
        launch("s3", "moto_server", "-H", HOSTS["s3"], "-p", 5000)
        quiet = "--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--protocol", "tls"
        launch("scheduler", "dask", "scheduler", "--host", HOSTS["scheduler"], *quiet)
        for host in ("w1", "w2"):
            launch(host, "dask", "worker", SCHEDULER, "--host", HOSTS[host], "--nthreads", 1, "--no-nanny", *quiet)
        create = f"import http.client as h; c = h.HTTPConnection('{HOSTS['s3']}', 5000)"
        create += "; c.request('PUT', '/bucket'); c.getresponse()"
        wait_for(lambda: not launch("driver", "python", "-c", create).wait())
        assert not launch(
            "driver", "python", "-c", f"import distributed as d; d.Client('{SCHEDULER}').wait_for_workers(2, 60)"
        ).wait()

        cluster, model = (
            ("--scheduler", SCHEDULER, "--deadline", DEADLINE),
            ("--model", folder / "m.npz", "--shard-rows", 500),
        )
        drive("convert", folder / "x.npy", "s3://bucket/x.zarr")
        drive("build", "s3://bucket/x.zarr", "s3://bucket/i", *model, *cluster)
        drive("build", folder / "x.npy", folder / "local", *model)
        asked = folder / "q.npy", "-k", 3, "--rerank", 30
        expected = drive("search", folder / "local", *asked)
        assert drive("search", "s3://bucket/i", *asked, *cluster) == expected
        assert "cannot reach" in drive("search", folder / "local", *asked, *cluster, code=1)
        stranger = plain | {name: value for name, value in tls.items() if "CLIENT" not in name}
        assert "cannot connect" in drive(
            "search", "s3://bucket/i", *asked, "--scheduler", SCHEDULER, "--deadline", 3, env=stranger, code=1
        )

        search = launch("driver", "distimvh", "search", "s3://bucket/i", *asked, *cluster)
        assert search.stdout
        first, cut = search.stdout.readline(), time.monotonic()
        _ip("switch", "link set to-w1 down")
        assert first + search.stdout.read() == expected and not search.wait() and time.monotonic() - cut < DEADLINE
        seconds = time.monotonic() - cut
        return Outcome(1, f"equal to the local run; no certificate, no entry; exact {seconds:.0f} s after the cut")
