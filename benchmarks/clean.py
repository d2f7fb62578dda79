"""`clean` on the glosses with all its options: beside its rule by brute force, and after `kill -9`."""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from benchmarks.common import against, show
from benchmarks.duplicates import glosses_file

LIMIT, HELD_OUT, BLOCK = 0.1, 2000, 2000


def write_corpus(folder: Path) -> tuple[pa.Table, np.ndarray, np.ndarray]:
    """Write the corpus, with a random quality and four languages by category; and the held-out rows."""
    X, table = np.load(glosses_file()), parquet.read_table(Path(glosses_file()).with_suffix(".parquet"))
    table = table.append_column("quality", pa.array(np.random.default_rng(0).random(len(X), np.float32)))
    table = table.append_column("lang", pa.array(np.array(["de", "en", "es", "fr"])[table["category"].to_numpy() % 4]))
    table = table.append_column("embedding", pa.FixedSizeListArray.from_arrays(X.ravel(), X.shape[1]))
    parquet.write_table(table[:HELD_OUT], folder / "eval.parquet")
    (folder / "corpus").mkdir()
    for start in range(HELD_OUT, len(X), 25_000):
        parquet.write_table(table[start : start + 25_000], folder / f"corpus/{start:06}.parquet", use_dictionary=False)
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    return parquet.read_table(folder / "corpus"), X[HELD_OUT:], X[:HELD_OUT]


def dropped_by_rule(table: pa.Table, X: np.ndarray, held_out: np.ndarray) -> set[int]:
    blocks = range(0, len(X), BLOCK)
    is_dropped = np.concatenate([(X[start : start + BLOCK] @ held_out.T).max(axis=1) >= 1 - LIMIT for start in blocks])
    order, lang = np.argsort(-table["quality"].to_numpy(), kind="stable"), table["lang"].to_numpy()
    for name in set(lang):
        rows = order[lang[order] == name]
        own = X[rows]
        for start in range(0, len(rows), BLOCK):
            is_near = own[start : start + BLOCK] @ own[: start + BLOCK].T >= 1 - LIMIT
            for place, other in zip(*np.nonzero(is_near), strict=True):
                if other < start + place and not is_dropped[rows[other]]:
                    is_dropped[rows[start + place]] = True
    return set(np.flatnonzero(is_dropped).tolist())


def run_clean(folder: Path, output: str, killed_at: str | None = None) -> None:
    """Run the command to its end, or kill it once the path `killed_at` exists in its output."""
    options = f"--metric cosine --max-distance {LIMIT} --keep-highest quality --same lang --against eval.parquet"
    paths = [f"{folder}/corpus/", f"{folder}/{output}/"]
    options = options.replace("eval", f"{folder}/eval")
    process = subprocess.Popen([sys.executable, "-m", "distimvh", "clean", *paths, *options.split(), "--threads", "1"])
    if killed_at:
        while process.poll() is None and not (folder / output / killed_at).exists():
            time.sleep(0.005)
        process.kill()
    assert process.wait() == (-9 if killed_at else 0)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        table, X, held_out = write_corpus(folder := Path(name))
        run_clean(folder, "whole")
        seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        truth = dropped_by_rule(table, X, held_out)
        dropped = set(parquet.read_table(folder / "whole.dropped.parquet")["row"].to_pylist())
        kept = np.setdiff1d(np.arange(len(table)), list(dropped))
        assert parquet.read_table(folder / "whole").equals(table.take(kept)), "the kept rows have changed"
        facts = {
            "rows": len(table),
            "by_rule": len(truth),
            "missed": len(truth - dropped),
            "extra": len(dropped - truth),
        }
        share = len(truth ^ dropped) / len(truth)
        show("clean", [facts | {"cpu_seconds": seconds, "differing": share} | against(share, ceiling=0.01)])
        for moment in ("_work/duplicates/found/_work/sorted", "part-000001.parquet", None):
            run_clean(folder, "killed", moment)
        whole, killed = (
            {file.name: file.read_bytes() for file in (folder / each).iterdir()} for each in ("whole", "killed")
        )
        assert whole == killed, "a killed run gives other files"
        print("Killed twice, the command gives the same files.")


if __name__ == "__main__":
    main()
