"""The 8-bit matrix product at the heart of `nearest`: up to 64 rows by a few queries, summed in registers.

Rows lie in tiles of 16, laid out [tile, four values, row], as unsigned bytes. Queries are int8, and no pair of
their values adds up to more than 128 in size. So AVX2's 16-bit step cannot overflow, and every CPU gives the same sums.
"""

from itertools import product
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from distimvh.kernels.jit import AVX2, VNNI

TILE = 16
PANEL_TILES = 4
PANEL = PANEL_TILES * TILE
QUERIES = 6 if VNNI else 5  # As many as leave the loop enough registers.

_LANES = 16 if VNNI else 8
_I8, _I16, _I32, _I64 = map(ir.IntType, (8, 16, 32, 64))
_SUMS, _BYTES, _PAIRS = ir.VectorType(_I32, _LANES), ir.VectorType(_I8, 4 * _LANES), ir.VectorType(_I16, 2 * _LANES)


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}"), args)


def _lanes(builder: Any, vector: Any, lanes: Any) -> Any:
    lanes = list(lanes)
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_I32, len(lanes)), lanes))


def _spread(builder: Any, value: Any) -> Any:
    return _lanes(builder, builder.insert_element(ir.Constant(_SUMS, ir.Undefined), value, _I32(0)), [0] * _LANES)


def _add_products(builder: Any, sums: Any, rows: Any, query: Any) -> Any:
    """To each lane add the four products of its row's bytes and the query's."""
    if VNNI:
        return _call(builder, "x86.avx512.vpdpbusd.512", _SUMS, sums, rows, query)
    rows, query = builder.bitcast(rows, _BYTES), builder.bitcast(query, _BYTES)
    if AVX2:
        pairs = _call(builder, "x86.avx2.pmadd.ub.sw", _PAIRS, rows, query)
        ones = ir.Constant(_PAIRS, [1] * _PAIRS.count)
        return builder.add(sums, _call(builder, "x86.avx2.pmadd.wd", _SUMS, pairs, ones))
    wide = ir.VectorType(_I32, _BYTES.count)
    products = builder.mul(builder.zext(rows, wide), builder.sext(query, wide))
    for first in range(4):
        sums = builder.add(sums, _lanes(builder, products, range(first, wide.count, 4)))
    return sums


class _Emitter:
    """Writes the loops. Pointers are to int32, and `depth` counts fours of values."""

    def __init__(self, builder: Any, *values: Any) -> None:
        self.builder = builder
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
            start = _spread(builder, builder.load(builder.gep(self.starts, [_I64(query)])))
            sums[row, query] = cgutils.alloca_once_value(builder, start)
        origins = {row: self._at(self.rows, self.depth, row // TILE * TILE, row % TILE) for row in first_rows}
        with cgutils.for_range(builder, self.depth) as step:
            rows = {row: builder.load(self._vector(self._at(origins[row], step.index, TILE))) for row in first_rows}
            for line in range(2 if first_rows[0] == 0 else 0):
                address = builder.bitcast(self._at(self.upcoming, step.index, 2 * TILE, line * TILE), _I8.as_pointer())
                _call(builder, "prefetch.p0", ir.VoidType(), address, _I32(0), _I32(2), _I32(1))
            for query in range(n_queries):
                four = _spread(builder, builder.load(self._at(self.queries, self.stride, query, step.index)))
                for row in first_rows:
                    total = sums[row, query]
                    builder.store(_add_products(builder, builder.load(total), rows[row], four), total)
        for (row, query), total in sums.items():
            builder.store(builder.load(total), self._vector(builder.gep(self.out, [_I64(query * PANEL + row)])))

    def choose(self, n_tiles: Any, n_queries: Any, is_whole_panel: bool) -> None:
        """Jump to the loops for this shape, since only a constant one can stay in registers."""
        builder = self.builder
        end = builder.append_basic_block()
        switch = builder.switch(builder.add(builder.mul(n_queries, _I64(PANEL_TILES + 1)), n_tiles), end)
        for queries in range(1, QUERIES + 1):
            for tiles in [PANEL_TILES] if VNNI and is_whole_panel else range(PANEL_TILES, 0, -1):
                block = builder.append_basic_block()
                switch.add_case(_I64(queries * (PANEL_TILES + 1) + tiles), block)
                if not VNNI and tiles < PANEL_TILES:
                    builder.branch(block)  # With few registers, tiles take turns: the last, then those before it.
                builder.position_at_end(block)
                if VNNI:
                    self.loop(list(range(0, tiles * TILE, TILE)), queries)
                else:
                    self.loop(list(range((tiles - 1) * TILE, tiles * TILE, _LANES)), queries)
                if VNNI or tiles == 1:
                    builder.branch(end)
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
) -> Any:
    """Set `out[i, row]` to `starts[query + i]` plus the product of a row and `queries[query + i]`, for i < n.

    The rows are those of `tiles[first : first + n_tiles]`, int32 and aligned. Meanwhile fetch the two tiles at `ahead`.
    """

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def array(position: int) -> Any:
            return context.make_array(signature.args[position])(context, builder, args[position])

        def number(position: int) -> Any:
            return context.cast(builder, args[position], signature.args[position], types.int64)

        depth, stride = (builder.extract_value(array(position).shape, 1) for position in (0, 4))
        rows, upcoming = (
            builder.gep(array(0).data, [builder.mul(builder.mul(number(position), depth), _I64(TILE))])
            for position in (1, 2)
        )
        own_queries = builder.gep(array(4).data, [builder.mul(number(6), stride)])
        own_starts = builder.gep(array(5).data, [number(6)])
        emitter = _Emitter(builder, rows, depth, own_queries, stride, own_starts, upcoming, array(8).data)
        emitter.choose(number(3), number(7), is_whole_panel=getattr(n_tiles, "literal_value", None) == PANEL_TILES)

    return types.void(tiles, first, ahead, n_tiles, queries, starts, query, n, out), codegen
