"""One view's hash function. Every method's training ends in one of these."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import ClassVar

import numpy as np

from distimvh.errors import InputError
from distimvh.kernels.encode.integer_signs import IntegerWeights, encode_by_integers, round_weights
from distimvh.kernels.encode.program import NO_HASHES, Program, encode_rows
from distimvh.kernels.encode.project import NO_PANELS, pack_panels
from distimvh.kernels.encode.shortlist import IntegerAnchors, encode_by_shortlist, round_anchors
from distimvh.kernels.jit import frozen, round_up
from distimvh.kernels.rows import LANES
from distimvh.limits import MAX_BITS, MAX_CELLS, MAX_DIM, whole_number
from distimvh.sources.base import Source

FEATURES = ("none", "nearest", "rbf", "distance", "cosine", "cells")
_INTEGERS_FROM = 1024  # Rows. Fewer do not repay rounding the weights.
_INTEGERS_FROM_SOURCE = 8192  # Rows in all. A first, small job should not wait for a second kernel to compile.


def check_dim(source: Source, dim: int) -> None:
    if source.dim != dim and (len(source) or source.dim):
        raise InputError(
            f"{source.name} has {source.dim:,} columns, but the model expects {dim:,}; "
            "use vectors of the kind that it was trained on"
        )


@dataclass(frozen=True, eq=False)
class Encoder:
    """A hash function: prepare a row, take features, map linearly, and set a bit where the value is positive.

    Prepare: the signed square root if `root`, unit length if `unit`, subtract `mean`, multiply by `projection`.
    Features: the prepared row itself ("none"); the `n_neighbors` nearest `anchors`, weighted by exp(−γd²) and summing
    to one ("nearest"); exp(−γd²) to every anchor ("rbf"); d² itself ("distance");
    cos(π(x·anchor + phase)) ("cosine"); or the row less its nearest anchor ("cells").
    With `class_weights`, the map takes softmax(features · class_weights + class_bias) in place of the features.
    """

    mean: np.ndarray
    weights: np.ndarray
    bias: np.ndarray | None = None
    root: bool = False
    unit: bool = False
    projection: np.ndarray | None = None
    features: str = "none"
    anchors: np.ndarray | None = None
    gamma: float = 0.0
    n_neighbors: int = 0
    phases: np.ndarray | None = None
    class_weights: np.ndarray | None = None
    class_bias: np.ndarray | None = None

    ARRAYS: ClassVar[tuple[str, ...]] = (
        "mean",
        "weights",
        "bias",
        "projection",
        "anchors",
        "phases",
        "class_weights",
        "class_bias",
    )

    def __post_init__(self) -> None:
        with np.errstate(over="ignore"):
            for name in self.ARRAYS:
                if getattr(self, name) is not None:
                    object.__setattr__(self, name, frozen(getattr(self, name), np.float32))
            object.__setattr__(self, "gamma", float(np.float32(self.gamma)))
        self._check()

    def _check(self) -> None:
        """Check every array's shape and values. The arrays may come from a file, and the kernel checks no bounds."""
        if self.features not in FEATURES or (self.features == "none") != (self.anchors is None):
            raise InputError(f"features {self.features!r} do not go with these arrays")
        width = whole_number("the dimension", self.mean.size, 1, MAX_DIM)
        shapes: dict[str, tuple[int, ...]] = {"mean": (width,)}
        if self.projection is not None:
            shapes["projection"] = (width, width := self.projection.shape[-1])
        if self.anchors is not None:
            shapes["anchors"] = (len(self.anchors), width)
            width = width if self.features == "cells" else len(self.anchors)
        if self.features == "cells" and (self.root or self.projection is not None or self.n_cells > MAX_CELLS):
            raise InputError(f"cells take no root and no projection, and at most {MAX_CELLS:,} anchors")
        if self.phases is not None:
            shapes["phases"] = (width,)
        if self.class_weights is not None or self.class_bias is not None:
            if self.class_weights is None or self.class_bias is None or self.features not in ("none", "rbf"):
                raise InputError("classes need weights and a bias, and go with linear or rbf features")
            shapes["class_weights"] = (width, width := self.class_weights.shape[-1])
            shapes["class_bias"] = (width,)
        shapes["weights"] = (width, whole_number("n_bits", self.weights.shape[-1], 1, MAX_BITS))
        if self.bias is not None:
            shapes["bias"] = (self.n_bits,)
        for name, shape in shapes.items():
            array = getattr(self, name)
            if array.shape != shape or not array.size:
                raise InputError(f"the encoder's {name} has shape {array.shape}, not {shape}")
            if not np.isfinite(array).all():
                raise InputError(f"the encoder's {name} does not fit in float32; scale the vectors nearer to 1")
        if not 0 <= self.gamma < np.inf:
            raise InputError("the encoder's kernel width does not fit in float32; scale the vectors nearer to 1")
        whole_number("n_neighbors", self.n_neighbors, int(self.features == "nearest"), width)

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}  # `program` is for this CPU alone.

    def __setstate__(self, state: dict[str, object]) -> None:
        self.__dict__.update(state)

    @property
    def dim(self) -> int:
        return self.mean.size

    @property
    def n_bits(self) -> int:
        return self.weights.shape[1]

    @property
    def n_cells(self) -> int:
        """The number of anchors that rows are grouped by, for imh-cells; 0 for every other method."""
        return len(self.anchors) if self.anchors is not None and self.features == "cells" else 0

    @property
    def codes_compare(self) -> bool:
        """Whether the Hamming distance between any two codes of this encoder means something."""
        return self.features != "cells"

    @property
    def oldest_format(self) -> int:
        """The oldest model format that can hold it. A model states that, to open in as many releases as possible."""
        return 2 if (self.features == "cells" and self.unit) or self.class_weights is not None else 1

    @cached_property
    def program(self) -> Program:
        """This encoder's arrays, packed for the encoding kernel on this CPU."""
        anchors = NO_PANELS
        if self.anchors is not None and self.features == "cosine":
            anchors = pack_panels(self.anchors.T, self.phases)
        elif self.anchors is not None:
            norms = np.cumsum(np.square(self.anchors, dtype=np.float64), axis=1)[:, -1]  # cumsum has one order.
            anchors = pack_panels(-2 * self.anchors.T, norms, padding_bias=np.inf)
        classes = NO_PANELS
        if self.class_weights is not None:
            classes = pack_panels(self.class_weights, self.class_bias, padding_bias=-np.inf)
        linear = pack_panels(self.weights, self.bias)
        table, width = self.weights[: len(self.weights) * (self.features == "nearest")], linear.bias.size
        if self.anchors is not None and self.features == "cells":
            table, width = self.anchors, round_up(self.dim, LANES)
        return Program(
            root=bool(self.root),
            unit=bool(self.unit),
            mean=frozen(np.pad(self.mean, (0, round_up(self.dim, LANES) - self.dim)), np.float32),
            projection=NO_PANELS if self.projection is None else pack_panels(self.projection),
            kind=FEATURES.index(self.features),
            anchors=anchors,
            gamma=self.gamma,
            n_neighbors=int(self.n_neighbors),
            classes=classes,
            linear=linear,
            table=frozen(np.pad(table, ((0, 0), (0, width - table.shape[1]))), np.float32),
        )

    @cached_property
    def integer_weights(self) -> IntegerWeights | None:
        return round_weights(self.program, self.weights)

    @cached_property
    def integer_anchors(self) -> IntegerAnchors | None:
        return None if self.anchors is None else round_anchors(self.program, self.anchors)

    def _for_many_rows(self, gives_codes: bool) -> Callable[..., tuple[int, dict[str, np.ndarray]]]:
        """The fastest function that gives the results of `encode_rows`."""
        if self.integer_anchors:
            return partial(encode_by_shortlist, self.integer_anchors)
        if gives_codes and self.integer_weights:
            return partial(encode_by_integers, self.integer_weights)
        return encode_rows

    def check_dim(self, source: Source) -> None:
        check_dim(source, self.dim)

    def fill(
        self, source: Source, start: int, out: np.ndarray, hashes: np.ndarray = NO_HASHES
    ) -> dict[str, np.ndarray]:
        """Encode the rows of `source` from `start` on into `out`: codes if `out` is uint8, and else real values.

        `hashes`, if given, gets each row's hash. Returns the other columns that an index keeps for each row, by name.
        """
        self.check_dim(source)
        is_large = len(out) >= _INTEGERS_FROM and len(source) >= _INTEGERS_FROM_SOURCE
        encode = self._for_many_rows(gives_codes=out.dtype == np.uint8) if is_large else encode_rows
        extras = []
        for first, block in source.blocks(start, start + len(out)):
            span = slice(first - start, first - start + len(block))
            bad, extra = encode(self.program, block, out[span], hashes[span])
            if bad >= 0:
                raise source.bad_row(first + bad, block[bad])
            extras.append(extra)
        return {kind: np.concatenate([extra[kind] for extra in extras]) for kind in (extras or [{}])[0]}

    def encode(self, source: Source, start: int = 0, stop: int | None = None) -> np.ndarray:
        return self._filled(source, start, stop, -(-self.n_bits // 8), np.uint8)

    def embed(self, source: Source, start: int = 0, stop: int | None = None) -> np.ndarray:
        return self._filled(source, start, stop, self.n_bits, np.float32)

    def _filled(self, source: Source, start: int, stop: int | None, width: int, dtype: type) -> np.ndarray:
        out: np.ndarray = np.empty(((len(source) if stop is None else stop) - start, width), dtype)
        self.fill(source, start, out)
        return out
