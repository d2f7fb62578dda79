"""The 8-bit matrix product at the heart of `nearest`: up to 64 rows by a few queries, summed in registers.

Rows lie in tiles of 16, laid out [tile, four values, row], as unsigned bytes. Queries are int8, and no pair of
their values adds up to more than 128 in size. So AVX2's 16-bit step cannot overflow, and every CPU gives the same sums.

A product is narrow if its row and its query are both so short that it fits in 16 bits. AVX2 then sums in 16 bits
throughout, and lets the partial sums wrap round, which takes half as long.
"""

from itertools import product
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from distimvh.kernels.jit import ARM_DOT, AVX2, AVX_VNNI, VNNI, step

TILE = 16
PANEL_TILES = 4
PANEL = PANEL_TILES * TILE
QUERIES = 6 if VNNI else 5  # As many as leave the loop enough registers.
WORDS = 32  # The values of one step of `add_word_products`.
ROW_OFFSET = (
    128 * ARM_DOT
)  # What the multiplier itself takes off each row's byte. The sums' starts take the rest of 128.

_WRAPS = AVX2 and not (VNNI or AVX_VNNI)  # Whether narrow products have a loop of their own.
_LANES = 16 if VNNI else 8
_I8, _I16, _I32, _I64 = map(ir.IntType, (8, 16, 32, 64))
_SUMS, _BYTES, _PAIRS = ir.VectorType(_I32, _LANES), ir.VectorType(_I8, 4 * _LANES), ir.VectorType(_I16, 2 * _LANES)
_SIXTEEN = ir.Constant(_SUMS, [16] * _LANES)


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}"), args)


def _lanes(builder: Any, vector: Any, lanes: Any) -> Any:
    lanes = list(lanes)
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_I32, len(lanes)), lanes))


def _spread(builder: Any, value: Any) -> Any:
    return _lanes(builder, builder.insert_element(ir.Constant(_SUMS, ir.Undefined), value, _I32(0)), [0] * _LANES)


def _joined(builder: Any, parts: list[Any]) -> Any:
    """One vector of the lanes of one, two or four."""
    while len(parts) > 1:
        lanes = ir.Constant(ir.VectorType(_I32, 2 * parts[0].type.count), list(range(2 * parts[0].type.count)))
        parts = [builder.shuffle_vector(low, high, lanes) for low, high in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def _pair_products(builder: Any, rows: Any, query: Any) -> Any:
    """With AVX2: the 16-bit sum of each two products."""
    return _call(builder, "x86.avx2.pmadd.ub.sw", _PAIRS, builder.bitcast(rows, _BYTES), builder.bitcast(query, _BYTES))


def _add_pairs(builder: Any, sums: Any, pairs: Any) -> Any:
    """With AVX2: to each lane add its two 16-bit halves of `pairs`."""
    ones = ir.Constant(_PAIRS, [1] * _PAIRS.count)
    return builder.add(sums, _call(builder, "x86.avx2.pmadd.wd", _SUMS, pairs, ones))


def _add_signed_products(builder: Any, sums: Any, rows: Any, query: Any) -> Any:
    """With Arm's dot product, which multiplies signed bytes: each row's byte is first made u − 128."""
    rows = builder.xor(rows, ir.Constant(_SUMS, [0x80808080 - (1 << 32)] * _LANES))
    four, sixteen, parts = ir.VectorType(_I32, 4), ir.VectorType(_I8, 16), []
    for first in range(0, _LANES, 4):
        total, *factors = (_lanes(builder, vector, range(first, first + 4)) for vector in (sums, rows, query))
        factors = [builder.bitcast(factor, sixteen) for factor in factors]
        parts.append(_call(builder, "aarch64.neon.sdot.v4i32.v16i8", four, total, *factors))
    return _joined(builder, parts)


def _add_products(builder: Any, sums: Any, rows: Any, query: Any) -> Any:
    """To each lane add the four products of its row's bytes, less `ROW_OFFSET`, and the query's."""
    if VNNI or AVX_VNNI:
        return _call(builder, f"x86.avx512.vpdpbusd.{32 * _LANES}", _SUMS, sums, rows, query)
    if AVX2:
        return _add_pairs(builder, sums, _pair_products(builder, rows, query))
    if ARM_DOT:
        return _add_signed_products(builder, sums, rows, query)
    rows, query = builder.bitcast(rows, _BYTES), builder.bitcast(query, _BYTES)
    wide = ir.VectorType(_I32, _BYTES.count)
    products = builder.mul(builder.zext(rows, wide), builder.sext(query, wide))
    for first in range(4):
        sums = builder.add(sums, _lanes(builder, products, range(first, wide.count, 4)))
    return sums


class _Emitter:
    """Writes the loops. Pointers are to int32, and `depth` counts fours of values."""

    def __init__(self, builder: Any, is_narrow: bool, *values: Any) -> None:
        self.builder, self.is_narrow, self.wraps = builder, is_narrow, is_narrow and _WRAPS
        self.rows, self.depth, self.queries, self.stride, self.starts, self.upcoming, self.out = values

    def _at(self, pointer: Any, count: Any, size: int, offset: Any = 0) -> Any:
        """pointer + count·size + offset"""
        builder, offset = self.builder, _I64(offset) if isinstance(offset, int) else offset
        return builder.gep(pointer, [builder.add(builder.mul(count, _I64(size)), offset)])

    def _vector(self, pointer: Any) -> Any:
        return self.builder.bitcast(pointer, _SUMS.as_pointer())

    def loop(self, first_rows: list[int], n_queries: int) -> None:
        """One pass over the depth, for a register of rows from each of `first_rows`."""
        builder, sums = self.builder, {}
        for row, query in product(first_rows, range(n_queries)):
            start = self._wrapped_start(query) if self.wraps else self._start(query)
            sums[row, query] = cgutils.alloca_once_value(builder, start)
        origins = {row: self._at(self.rows, self.depth, row // TILE * TILE, row % TILE) for row in first_rows}
        with cgutils.for_range(builder, self.depth) as step:
            rows = {row: builder.load(self._vector(self._at(origins[row], step.index, TILE))) for row in first_rows}
            for line in self._fetched_lines(first_rows, step.index):
                address = builder.bitcast(line, _I8.as_pointer())
                _call(builder, "prefetch.p0", ir.VoidType(), address, _I32(0), _I32(2), _I32(1))
            for query in range(n_queries):
                four = _spread(builder, builder.load(self._at(self.queries, self.stride, query, step.index)))
                for row in first_rows:
                    builder.store(self._added(builder.load(sums[row, query]), rows[row], four), sums[row, query])
        for (row, query), total in sums.items():
            result = self._unwrapped(builder.load(total)) if self.wraps else builder.load(total)
            builder.store(result, self._vector(builder.gep(self.out, [_I64(query * PANEL + row)])))

    def _start(self, query: int) -> Any:
        return _spread(self.builder, self.builder.load(self.builder.gep(self.starts, [_I64(query)])))

    def _wrapped_start(self, query: int) -> Any:
        """The start's low 16 bits in one half of each lane, and 0 in the other."""
        return self.builder.bitcast(self.builder.shl(self._start(query), _SIXTEEN), _PAIRS)

    def _fetched_lines(self, first_rows: list[int], step: Any) -> list[Any]:
        """The lines of two tiles, over all steps."""
        n_lines = 2 * (first_rows[0] == 0 and self.upcoming is not None)
        return [self._at(self.upcoming, step, 2 * TILE, line * TILE) for line in range(n_lines)]

    def _added(self, sums: Any, rows: Any, query: Any) -> Any:
        if self.wraps:
            return self.builder.add(sums, _pair_products(self.builder, rows, query))
        return _add_products(self.builder, sums, rows, query)

    def _unwrapped(self, pairs: Any) -> Any:
        """The 16-bit sum of each lane's two halves, widened with its sign."""
        builder = self.builder
        low_halves = builder.bitcast(builder.shl(builder.bitcast(pairs, _SUMS), _SIXTEEN), _PAIRS)
        return builder.ashr(builder.bitcast(builder.add(pairs, low_halves), _SUMS), _SIXTEEN)

    def choose(self, n_tiles: Any, n_queries: Any, is_whole_panel: bool) -> None:
        """Jump to the loops for this shape, since only a constant one can stay in registers.

        With few registers, tiles take turns: the last, then those before them. Fewer queries leave room for more tiles
        at once, without which each step would wait for the sums of the one before.
        """
        builder = self.builder
        end = builder.append_basic_block()
        switch = builder.switch(builder.add(builder.mul(n_queries, _I64(PANEL_TILES + 1)), n_tiles), end)
        for queries in range(1, QUERIES + 1):
            at_once, blocks = PANEL_TILES if VNNI else QUERIES // queries, {0: end}
            for tiles in [PANEL_TILES] if VNNI and is_whole_panel else range(1, PANEL_TILES + 1):
                blocks[tiles], n_left = builder.append_basic_block(), max(tiles - at_once, 0)
                switch.add_case(_I64(queries * (PANEL_TILES + 1) + tiles), blocks[tiles])
                builder.position_at_end(blocks[tiles])
                self.loop(list(range(n_left * TILE, tiles * TILE, _LANES)), queries)
                builder.branch(blocks[n_left])
        builder.position_at_end(end)


@intrinsic(prefer_literal=True)
def multiply(
    typer: Any,
    tiles: Any,
    first: Any,
    ahead: Any,
    n_tiles: Any,
    queries: Any,
    starts: Any,
    query: Any,
    n: Any,
    out: Any,
    is_narrow: Any,
) -> Any:
    """Set `out[i, row]` to `starts[query + i]` plus the product of a row and `queries[query + i]`, for i < n.

    The rows are those of `tiles[first : first + n_tiles]`, int32 and aligned. Meanwhile fetch two tiles at `ahead`,
    unless that is None. `is_narrow` must be a constant.
    """
    if not isinstance(is_narrow, types.BooleanLiteral):
        return None

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def array(position: int) -> Any:
            return context.make_array(signature.args[position])(context, builder, args[position])

        def number(position: int) -> Any:
            return context.cast(builder, args[position], signature.args[position], types.int64)

        depth, stride = (builder.extract_value(array(position).shape, 1) for position in (0, 4))

        def tile(position: int) -> Any:
            return builder.gep(array(0).data, [builder.mul(builder.mul(number(position), depth), _I64(TILE))])

        rows, upcoming = tile(1), None if ahead == types.none else tile(2)
        own_queries = builder.gep(array(4).data, [builder.mul(number(6), stride)])
        own_starts = builder.gep(array(5).data, [number(6)])
        emitter = _Emitter(
            builder, is_narrow.literal_value, rows, depth, own_queries, stride, own_starts, upcoming, array(8).data
        )
        emitter.choose(number(3), number(7), is_whole_panel=getattr(n_tiles, "literal_value", None) == PANEL_TILES)

    return types.void(tiles, first, ahead, n_tiles, queries, starts, query, n, out, is_narrow), codegen


@intrinsic
def add_word_products(typer: Any, sums: Any, values: Any, words: Any) -> Any:
    """To each of 16 int32 lanes add the products of two signed bytes of `values` and two int16 of `words`."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        short, half = ir.VectorType(_I16, WORDS), ir.VectorType(_I32, 8)
        factors = builder.sext(args[1], short), builder.bitcast(args[2], short)
        if AVX2:
            halves = [[_lanes(builder, each, range(at, at + 16)) for each in factors] for at in (0, 16)]
            return builder.add(
                args[0], _joined(builder, [_call(builder, "x86.avx2.pmadd.wd", half, *h) for h in halves])
            )
        products = builder.mul(*(builder.sext(each, ir.VectorType(_I32, WORDS)) for each in factors))
        return builder.add(args[0], builder.add(*(_lanes(builder, products, range(at, WORDS, 2)) for at in (0, 1))))

    return sums(sums, values, words), codegen


@step
def longest_narrow(width: int) -> np.float32:
    """The greatest length of two vectors whose product fits in 16 bits, however their values are rounded."""
    return np.float32(180.9) - np.float32(0.5) * np.sqrt(np.float32(width))
