"""A vector type for numba, which LLVM lowers to AVX-512, AVX2, NEON or scalars.

A vector may be wider than a register: LLVM splits it, which is how the kernels unroll. Positions count elements
from the start of a contiguous array, whatever its shape. A scalar beside a vector stands for that value in every lane.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from distimvh.kernels.jit import VNNI

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_literal_intrinsic = intrinsic(prefer_literal=True)


class Vector(types.Type):
    """The numba type of `lanes` values of one `dtype`."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _is_float(kind: Any) -> bool:
    return isinstance(getattr(kind, "dtype", kind), types.Float)


def _shuffle(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    """A vector of the given lanes, numbered through `first` and then `second`."""
    lanes = list(lanes)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_I32, len(lanes)), lanes))


def _as(context: Any, builder: Any, value: Any, kind: Any, wanted: Any) -> Any:
    """Cast a scalar to `wanted`, in every lane if that is a vector."""
    if isinstance(kind, Vector):
        return value
    if not isinstance(wanted, Vector):
        return context.cast(builder, value, kind, wanted)
    blank = ir.Constant(context.get_value_type(wanted), ir.Undefined)
    first = builder.insert_element(blank, context.cast(builder, value, kind, wanted.dtype), _I32(0))
    return _shuffle(builder, first, blank, [0] * wanted.lanes)


def _call(builder: Any, name: str, *args: Any, flags: tuple[Any, ...] = ()) -> Any:
    """Call an LLVM intrinsic that returns the type of its first argument."""
    kind = args[0].type
    suffix = f"v{kind.count}{kind.element.intrinsic_name}" if isinstance(kind, ir.VectorType) else kind.intrinsic_name
    signature = ir.FunctionType(kind, [arg.type for arg in args + flags])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}"), args + flags
    )


def _lanewise(kinds: tuple[Any, ...], emit: Callable[..., Any], result: Any = None) -> Any:
    """The signature and code of `emit(builder, *operands)`, with scalars spread over the lanes."""
    common = next((kind for kind in kinds if isinstance(kind, Vector)), types.unliteral(kinds[0]))

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit(builder, *(_as(context, builder, *pair, common) for pair in zip(args, kinds, strict=True)))

    return (result or common)(*kinds), codegen


def _pointer(context: Any, builder: Any, signature: Any, args: Any, target: Any) -> Any:
    """The address of position `args[1]` in the array `args[0]`, as a pointer to `target`."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    position = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [position]), target.as_pointer())


@_literal_intrinsic
def load(typer: Any, array: Any, position: Any, lanes: Any) -> Any:
    """The `lanes` elements from `position` on, at any alignment. `lanes` must be a constant."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = Vector(array.dtype, lanes.literal_value)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, args, context.get_value_type(vector)), align=1)

    return vector(array, position, lanes), codegen


@intrinsic
def load_as(typer: Any, array: Any, position: Any, dtype: Any) -> Any:
    """The bytes at `position` as one scalar of `dtype`, at any alignment."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, args, context.get_value_type(dtype.dtype)), align=1)

    return dtype.dtype(array, position, dtype), codegen


@intrinsic
def store(typer: Any, array: Any, position: Any, value: Any) -> Any:
    """Write a vector, or a scalar of any width, at any alignment."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _pointer(context, builder, signature, args, args[2].type), align=1)

    return types.void(array, position, value), codegen


@intrinsic
def prefetch(typer: Any, array: Any, position: Any) -> Any:
    """Ask for a cache line. The position may lie outside the array."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _pointer(context, builder, signature, args, ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [address.type, _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _I32(0), _I32(3), _I32(1)])

    return types.void(array, position), codegen


@_literal_intrinsic
def splat(typer: Any, value: Any, lanes: Any) -> Any:
    """`value` in each of `lanes` lanes, which must be a constant."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = Vector(types.unliteral(value), lanes.literal_value)
    return vector(value, lanes), lambda context, builder, _, args: _as(context, builder, args[0], value, vector)


@intrinsic
def convert(typer: Any, vector: Any, dtype: Any) -> Any:
    """Each lane as another type: an integer as a float or as another integer, or a float as a wider one."""
    wide = Vector(dtype.dtype, vector.lanes)
    if _is_float(vector):
        name = "fpext"
    elif _is_float(wide):
        name = "sitofp" if vector.dtype.signed else "uitofp"
    else:
        widening = "sext" if vector.dtype.signed and wide.dtype.signed else "zext"
        name = widening if wide.dtype.bitwidth > vector.dtype.bitwidth else "trunc"

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return args[0] if wide == vector else getattr(builder, name)(args[0], context.get_value_type(wide))

    return wide(vector, dtype), codegen


@intrinsic
def reinterpret(typer: Any, vector: Any, dtype: Any) -> Any:
    """The same bits as lanes of another type."""
    other = Vector(dtype.dtype, vector.lanes * vector.dtype.bitwidth // dtype.dtype.bitwidth)
    return other(vector, dtype), lambda context, builder, _, args: builder.bitcast(
        args[0], context.get_value_type(other)
    )


@intrinsic
def unzip(typer: Any, vector: Any) -> Any:
    """The even lanes, and the odd ones."""
    halves = types.UniTuple(Vector(vector.dtype, vector.lanes // 2), 2)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = [_shuffle(builder, args[0], args[0], range(first, vector.lanes, 2)) for first in (0, 1)]
        return context.make_tuple(builder, halves, lanes)

    return halves(vector), codegen


@_literal_intrinsic
def swap_lanes(typer: Any, vector: Any, distance: Any) -> Any:
    """Lane i gets lane i XOR `distance`, which must be a constant."""
    if not isinstance(distance, types.IntegerLiteral):
        return None
    lanes = [lane ^ distance.literal_value for lane in range(vector.lanes)]
    return vector(vector, distance), lambda context, builder, _, args: _shuffle(builder, args[0], args[0], lanes)


@intrinsic
def where_bits(typer: Any, bits: Any, a: Any, b: Any) -> Any:
    """In each lane, a if its bit is set, lane 0 lowest, and otherwise b."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        chosen = context.cast(builder, args[0], bits, types.uint64)
        chosen = chosen if a.lanes == 64 else builder.trunc(chosen, ir.IntType(a.lanes))
        return builder.select(builder.bitcast(chosen, ir.VectorType(ir.IntType(1), a.lanes)), args[1], args[2])

    return a(bits, a, b), codegen


@intrinsic
def fma(typer: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c, rounded once."""
    return _lanewise((a, b, c), lambda builder, *args: _call(builder, "fma", *args))


def _add_pairs_by_vnni(builder: Any, sums: Any, a: Any, b: Any) -> Any:
    signature = ir.FunctionType(sums.type, [sums.type] * 3)
    function = cgutils.get_or_insert_function(builder.module, signature, "llvm.x86.avx512.vpdpwssd.512")
    return builder.call(function, [sums, a, b])


def _add_pairs_by_avx2(builder: Any, sums: Any, a: Any, b: Any) -> Any:
    words = ir.VectorType(ir.IntType(16), 16)
    signature = ir.FunctionType(sums.type, [words] * 2)
    function = cgutils.get_or_insert_function(builder.module, signature, "llvm.x86.avx2.pmadd.wd")
    return builder.add(sums, builder.call(function, [builder.bitcast(a, words), builder.bitcast(b, words)]))


@intrinsic
def add_pair_products(typer: Any, sums: Any, a: Any, b: Any) -> Any:
    """To each int32 lane add the dot product of a's and b's two int16 halves. Needs AVX2."""
    width, add = (16, _add_pairs_by_vnni) if VNNI else (8, _add_pairs_by_avx2)

    def emit(builder: Any, *args: Any) -> Any:
        parts = [
            add(builder, *(_shuffle(builder, arg, arg, range(lane, lane + width)) for arg in args))
            for lane in range(0, sums.lanes, width)
        ]
        while len(parts) > 1:
            lanes = range(2 * parts[0].type.count)
            parts = [_shuffle(builder, low, high, lanes) for low, high in zip(parts[::2], parts[1::2], strict=True)]
        return parts[0]

    return _lanewise((sums, a, b), emit)


def _unary(name: str, flags: tuple[Any, ...] = ()) -> Any:
    """A function that applies the LLVM intrinsic `name` to a scalar, or to each lane."""

    @intrinsic
    def function(typer: Any, a: Any) -> Any:
        return _lanewise((a,), lambda builder, x: _call(builder, name, x, flags=flags))

    return function


absolute = _unary("fabs")
square_root = _unary("sqrt")
popcount = _unary("ctpop")
trailing_zeros = _unary("cttz", (ir.IntType(1)(0),))
reverse_bits = _unary("bitreverse")
reverse_bytes = _unary("bswap")


@intrinsic
def copy_sign(typer: Any, a: Any, b: Any) -> Any:
    """The size of a with the sign of b."""
    return _lanewise((a, b), lambda builder, x, y: _call(builder, "copysign", x, y))


def _compare(builder: Any, kind: Any, relation: str, x: Any, y: Any) -> Any:
    if _is_float(kind):
        return builder.fcmp_ordered(relation, x, y)
    return (builder.icmp_signed if kind.dtype.signed else builder.icmp_unsigned)(relation, x, y)


def _smaller(builder: Any, kind: Any, x: Any, y: Any) -> Any:
    return builder.select(_compare(builder, kind, "<", x, y), x, y)


@intrinsic
def minimum(typer: Any, a: Any, b: Any) -> Any:
    """In each lane, a if a < b, and otherwise b."""
    return _lanewise((a, b), lambda builder, x, y: _smaller(builder, a, x, y))


@intrinsic
def maximum(typer: Any, a: Any, b: Any) -> Any:
    """In each lane, a if a > b, and otherwise b."""
    return _lanewise((a, b), lambda builder, x, y: builder.select(_compare(builder, a, ">", x, y), x, y))


def _comparison(relation: str) -> Any:
    """A function that gives the mask of the lanes in which `relation` holds."""

    @intrinsic
    def function(typer: Any, a: Any, b: Any) -> Any:
        def emit(builder: Any, x: Any, y: Any) -> Any:
            bits = builder.bitcast(_compare(builder, a, relation, x, y), ir.IntType(a.lanes))
            return bits if a.lanes == 64 else builder.zext(bits, _I64)

        return _lanewise((a, b), emit, types.int64)

    return function


# Each gives an int64 with one bit per lane, lane 0 lowest. NaN compares false.
lanes_below = _comparison("<")
lanes_at_most = _comparison("<=")
lanes_above = _comparison(">")


def _fold(builder: Any, value: Any, lanes: int, join: Callable[[Any, Any], Any]) -> Any:
    """Join a vector's two halves, again and again, until it has `lanes` lanes."""
    while value.type.count > lanes:
        half = value.type.count // 2
        value = join(*(_shuffle(builder, value, value, range(first, first + half)) for first in (0, half)))
    return value


@_literal_intrinsic
def fold_minimum(typer: Any, vector: Any, lanes: Any) -> Any:
    """Halve a vector by lane-wise minimum until it has `lanes` lanes."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _fold(builder, args[0], lanes.literal_value, lambda x, y: _smaller(builder, vector, x, y))

    return Vector(vector.dtype, lanes.literal_value)(vector, lanes), codegen


@intrinsic
def largest(typer: Any, vector: Any) -> Any:
    """The largest lane."""

    def emit(builder: Any, value: Any) -> Any:
        folded = _fold(builder, value, 1, lambda x, y: builder.select(_compare(builder, vector, ">", x, y), x, y))
        return builder.extract_element(folded, _I32(0))

    return _lanewise((vector,), emit, vector.dtype)


@intrinsic
def total(typer: Any, vector: Any) -> Any:
    """The sum of the lanes, added half to half."""

    def emit(builder: Any, value: Any) -> Any:
        add = builder.fadd if _is_float(vector) else builder.add
        return builder.extract_element(_fold(builder, value, 1, add), _I32(0))

    return _lanewise((vector,), emit, vector.dtype)


def _define_operator(symbols: tuple[Any, ...], on_integers: str, on_floats: str = "") -> None:
    """Make these Python operators work on vectors, through the named LLVM instructions."""

    def result_type(a: Any, b: Any) -> Any:
        return a if isinstance(a, Vector) else None

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b = signature.args
        emit = getattr(builder, on_floats if _is_float(a) else on_integers)
        return emit(args[0], _as(context, builder, args[1], b, a))

    for symbol in symbols:  # With `overload`, each pair of types would be a function to compile.
        type_callable(symbol)(lambda context: result_type)
        lower_builtin(symbol, Vector, types.Any)(codegen)


_define_operator((operator.add, operator.iadd), "add", "fadd")
_define_operator((operator.sub, operator.isub), "sub", "fsub")
_define_operator((operator.mul,), "mul", "fmul")
_define_operator((operator.xor,), "xor")
_define_operator((operator.and_,), "and_")
_define_operator((operator.or_,), "or_")
_define_operator((operator.lshift,), "shl")
_define_operator((operator.rshift,), "lshr")
