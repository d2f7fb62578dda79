"""The peers' indexes that are worth building for each set."""

from functools import partial
from importlib.metadata import version
from typing import NamedTuple

from benchmarks.neighbors.cache import Corpus
from benchmarks.neighbors.entrants import Entrant
from benchmarks.neighbors.sides import Faiss, Lorann, SymphonyQG
from benchmarks.neighbors.sweeps import by_breadth, by_probes_and_depth


class Lineup(NamedTuple):
    factories: tuple[str, ...]
    lorann_shapes: tuple[tuple[int, int, int], ...]  # Clusters, dimensions after the reduction, and bits.


_TEXT = Lineup(("PCAR192,IVF1024,PQ96x4fs", "IVF1024,PQ192x4fs"), ((512, 192, 8), (1024, 192, 4)))
LINEUPS = {
    "mnist": Lineup(("PCAR64,IVF256,PQ64x4fs", "PCAR64,IVF512,SQ8"), ((256, 64, 8),)),
    "glosses": _TEXT,
    "headwords": _TEXT,
    "sift": Lineup(("IVF2048,PQ64x4fs", "IVF4096,PQ64x4fs"), ((2048, 128, 4),)),
    "gist": Lineup(("PCAR128,IVF2048,SQ8", "PCAR64,IVF2048,SQ8"), ((2048, 128, 8),)),
}


def _faiss(corpus: Corpus) -> list[Entrant]:
    entrants = []
    for factory in LINEUPS[corpus.name].factories:
        sweep = partial(by_probes_and_depth, n_lists=int(factory.split("IVF")[1].split(",")[0]))
        options = {"factory": factory}
        entrants.append(Entrant("FAISS", factory, version("faiss-cpu"), Faiss, options, sweep, corpus, corpus.folder))
    return entrants


def _lorann(corpus: Corpus) -> list[Entrant]:
    entrants = []
    for n_clusters, n_dims, n_bits in LINEUPS[corpus.name].lorann_shapes:
        sweep = partial(by_probes_and_depth, n_lists=n_clusters)
        options = {"n_clusters": n_clusters, "global_dim": n_dims, "quantization_bits": n_bits}
        variant = f"{n_bits}-bit, {n_clusters} clusters, d={n_dims}"
        entrants.append(Entrant("LoRANN", variant, version("lorann"), Lorann, options, sweep, corpus, corpus.folder))
    return entrants


def _symphonyqg(corpus: Corpus) -> list[Entrant]:
    entrant = partial(Entrant, "SymphonyQG", side=SymphonyQG, sweep=by_breadth, corpus=corpus, home=corpus.folder)
    return [entrant(f"{nbits}-bit", version("rabitqlib"), options={"nbits": nbits}) for nbits in (8, 32)]


LIBRARIES = {"FAISS": _faiss, "LoRANN": _lorann, "SymphonyQG": _symphonyqg}
# SymphonyQG asks the CPU what it has and takes no setting. LoRANN is compiled for the machine when it is installed.
CAN_BE_HELD = ("FAISS",)


def peers_named(starts: list[str], corpus: Corpus) -> list[Entrant]:
    """The indexes whose names start with any of these, such as "FAISS" or "SymphonyQG 8-bit"."""
    libraries = dict.fromkeys(start.partition(" ")[0] for start in starts)
    return [peer for library in libraries for peer in LIBRARIES[library](corpus) if peer.name.startswith(tuple(starts))]
