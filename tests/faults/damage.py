"""Every file of an index, harmed in each way in turn."""

import shutil
from pathlib import Path

from distimvh import DamagedError, Index
from distimvh.cache import CACHE
from tests.faults.outcome import Outcome
from tests.faults.scenario import Scenario, answers

_UNREFERENCED = ("receipts", "started", "latest")


def _harmed(data: bytes, neighbor: bytes) -> dict[str, bytes | None]:
    flipped = bytes(byte ^ 4 * (at == len(data) // 2) for at, byte in enumerate(data))
    return {
        "deleted": None,
        "cut short": data[: len(data) // 2],
        "emptied": b"",
        "flipped": flipped,
        "swapped": neighbor,
    }


def every_file(folder: Path, method: str = "nearest", stride: int = 1) -> Outcome:
    """Do every `stride`-th harm. Each file starts at another, so that files of one sort meet every harm."""
    scenario = Scenario(folder, 1400, method=method)
    writer = Index.open(path := scenario.path)
    writer.add(folder / "b.npy", items={"id": [f"new {n}" for n in range(1000)], "n": range(1000)}, shard_rows=500)
    writer.delete(ids=["item 7"])
    clean, n_harms, named, refused = answers(writer), 0, 0, 0
    calibration = writer._handle.manifest.calibration
    files = sorted(
        (file for file in path.rglob("*") if file.is_file()),
        key=lambda f: ([p for p in f.parts[len(path.parts) :] if p.isalpha()], f),
    )
    for number, (file, neighbor) in enumerate(zip(files, files[1:] + files[:1], strict=True)):
        original, older = file.read_bytes(), file.parent.name == "manifests" and int(file.stem) < writer.version
        older |= file.name == "recall" and not (calibration and file == path / calibration.path)
        for harm, data in list(_harmed(original, neighbor.read_bytes()).items())[number % stride :: stride]:
            if data == original:
                continue
            file.unlink() if data is None else file.write_bytes(data)
            n_harms += 1
            CACHE.clear()
            try:
                assert answers(Index.open(path, n_threads=1)) == clean, f"{file}, {harm}: another answer"
            except DamagedError as error:
                assert str(file) in str(error)
                refused += 1
            try:
                Index.open(path, n_threads=1).verify()
                assert older or any(part in _UNREFERENCED for part in file.parts), f"{file}, {harm}: not noticed"
            except DamagedError as error:
                assert str(file) in str(error)
                named += 1
            file.write_bytes(original)
    shutil.rmtree(path)
    return Outcome(n_harms, f"{len(files)} files; verify named {named}, search refused {refused}; no other answer")
