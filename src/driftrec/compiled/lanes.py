"""Sixteen floats as one value in a kernel, for the processor's vector instructions.

`+`, `-` and `*` work lane by lane, on lanes and plain numbers alike. The order of each sum is fixed, so
results do not depend on how a loop was optimised. An array read as lanes is padded to a multiple of `LANES`.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global

from driftrec.compiled.kernels import kernel
from driftrec.compiled.typed import WORD, intrinsic

LANES = 16
Lanes: TypeAlias = Any

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INDEX = ir.IntType(32)
_INTEGERS = ir.VectorType(_INDEX, LANES)
_ROUNDER = 1.5 * 2**23  # A float32 this large has no fraction.


class _LanesType(types.Type):  # type: ignore[misc]
    pass


_LANES = _LanesType("lanes")
extending.register_model(_LanesType)(lambda table, kind: extending.models.PrimitiveModel(table, kind, _FLOATS))


def padded(width: int) -> int:
    return -(-width // LANES) * LANES


def _shuffle(builder: Any, first: Any, second: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INDEX, len(picks))(picks))


def _repeated(builder: Any, value: Any) -> Any:
    one = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, _INDEX(0))
    return _shuffle(builder, one, one, [0] * LANES)


def _operands(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    return [
        value if kind == _LANES else _repeated(builder, context.cast(builder, value, kind, types.float32))
        for kind, value in zip(signature.args, values, strict=True)
    ]


def _lanewise(returns: Any, emit: Callable[..., Any], *kinds: Any) -> tuple[Any, Any]:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *_operands(context, builder, signature, values))

    return returns(*kinds), generate


def _define_operator(operation: Any, instruction: str) -> None:
    class Typing(AbstractTemplate):  # type: ignore[misc]
        def generic(self, kinds: Any, keywords: Any) -> Any:
            return _LANES(*kinds) if _LANES in kinds else None

    infer_global(operation)(Typing)
    _, generate = _lanewise(_LANES, lambda builder, a, b: getattr(builder, instruction)(a, b))
    for kinds in ((_LanesType, _LanesType), (_LanesType, types.Number), (types.Number, _LanesType)):
        extending.lower_builtin(operation, *kinds)(generate)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _call(builder: Any, name: str, *values: Any) -> Any:
    signature = ir.FunctionType(_FLOATS, [_FLOATS] * len(values))
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v16f32"), values)


def _place(context: Any, builder: Any, kind: Any, array: Any, at: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [at]), ir.VectorType(data.type.pointee, LANES).as_pointer())


def _floats(context: Any, builder: Any, kind: Any, array: Any, at: Any) -> Any:
    held = builder.load(_place(context, builder, kind, array, at), align=kind.dtype.bitwidth // 8)
    if kind.dtype == types.float32:
        return held
    return builder.fptrunc(held, _FLOATS) if kind.dtype == types.float64 else builder.sitofp(held, _FLOATS)


def _bits(builder: Any, mask: Any) -> Any:
    return builder.zext(builder.bitcast(mask, ir.IntType(LANES)), WORD)


@intrinsic
def load(typing: Any, array: Any, at: Any) -> Any:
    """`array[at : at + LANES]`, of floats or of signed integers."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _floats(context, builder, array, *values)

    return _LANES(array, types.int64), generate


@intrinsic
def store(typing: Any, array: Any, at: Any, lanes: Any) -> Any:
    """`array[at : at + LANES] = lanes`. For signed integers they are rounded, and must be in range."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        place, held = _place(context, builder, array, *values[:2]), values[2]
        if array.dtype != types.float32:
            held = builder.fptosi(_call(builder, "rint", held), place.type.pointee)
        builder.store(held, place, align=array.dtype.bitwidth // 8)

    return types.none(array, types.int64, lanes), generate


@intrinsic
def spread(typing: Any, number: Any) -> Any:
    """The number in every lane."""
    return _lanewise(_LANES, lambda builder, lanes: lanes, number)


@intrinsic
def lane(typing: Any, lanes: Any, index: Any) -> Any:
    return types.float32(lanes, types.int64), lambda _, builder, __, values: builder.extract_element(*values)


@intrinsic
def multiply_add(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, in one instruction where the processor has it."""
    return _lanewise(_LANES, lambda builder, *lanes: _call(builder, "fmuladd", *lanes), a, b, c)


@intrinsic
def least(typing: Any, a: Any, b: Any) -> Any:
    """The smaller, or `b` where `a` is not a number."""
    return _lanewise(_LANES, lambda builder, x, y: builder.select(builder.fcmp_ordered("<", x, y), x, y), a, b)


@intrinsic
def greatest(typing: Any, a: Any, b: Any) -> Any:
    """The larger, or `b` where `a` is not a number."""
    return _lanewise(_LANES, lambda builder, x, y: builder.select(builder.fcmp_ordered(">", x, y), x, y), a, b)


@intrinsic
def magnitude(typing: Any, a: Any) -> Any:
    return _lanewise(_LANES, lambda builder, x: _call(builder, "fabs", x), a)


@intrinsic
def root(typing: Any, a: Any) -> Any:
    return _lanewise(_LANES, lambda builder, x: _call(builder, "sqrt", x), a)


@intrinsic
def where_positive(typing: Any, test: Any, a: Any) -> Any:
    """`a` where `test` is above zero, and zero elsewhere."""

    def emit(builder: Any, tested: Any, kept: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", tested, _FLOATS(None)), kept, _FLOATS(None))

    return _lanewise(_LANES, emit, test, a)


@intrinsic
def rough_log2(typing: Any, a: Any) -> Any:
    """Exact at powers of two and straight between them, so within 0.09. It is -127 at zero."""

    def emit(builder: Any, x: Any) -> Any:
        bits = builder.sitofp(builder.bitcast(x, _INTEGERS), _FLOATS)
        return _call(builder, "fmuladd", bits, _FLOATS(2.0**-23), _FLOATS(-127.0))

    return _lanewise(_LANES, emit, a)


@intrinsic
def _power_of_two(typing: Any, whole: Any) -> Any:
    def emit(builder: Any, x: Any) -> Any:
        exponent = builder.add(builder.fptosi(x, _INTEGERS), _INTEGERS(127))
        return builder.bitcast(builder.shl(exponent, _INTEGERS(23)), _FLOATS)

    return _lanewise(_LANES, emit, whole)


@kernel
def exp2(a: Lanes) -> Lanes:
    """2 to the power `a`, which is held within ±60, to five digits."""
    a = least(greatest(a, -60), 60)
    whole = (a + _ROUNDER) - _ROUNDER
    x = (a - whole) * math.log(2)
    return _power_of_two(whole) * (1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120))))))


@intrinsic
def at_least(typing: Any, a: Any, b: Any) -> Any:
    """An integer with bit k set where `a[k] >= b[k]`."""
    return _lanewise(types.int64, lambda builder, x, y: _bits(builder, builder.fcmp_ordered(">=", x, y)), a, b)


@intrinsic
def matches(typing: Any, integers: Any, at: Any, wanted: Any, ignored: Any) -> Any:
    """An integer with bit k set where `integers[at + k]`, without its `ignored` lowest bits, is `wanted`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        held = builder.load(_place(context, builder, integers, *values[:2]), align=4)
        held = builder.lshr(held, _repeated(builder, values[3]))
        return _bits(builder, builder.icmp_signed("==", held, _repeated(builder, values[2])))

    return types.int64(integers, types.int64, integers.dtype, integers.dtype), generate


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Any:
    """The position of the lowest bit that is set."""
    return types.int64(types.int64), lambda _, builder, __, values: builder.cttz(values[0], cgutils.true_bit)


@kernel
def find(integers: Any, start: int, count: int, wanted: int) -> int:
    """The first place from `start` that holds `wanted`, counted from there; `count` or more if none does."""
    for at in range(0, count, LANES):
        found = matches(integers, start + at, wanted, 0)
        if found:
            return int(at + lowest_bit(found))
    return count


@intrinsic
def highest_bit(typing: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.sub(WORD(63), builder.ctlz(values[0], cgutils.true_bit))

    return types.int64(types.int64), generate


@intrinsic
def bit_count(typing: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, values: builder.ctpop(values[0])


@intrinsic
def highest(typing: Any, lanes: Any) -> Any:
    """The largest of the lanes."""

    def emit(builder: Any, best: Any) -> Any:
        for run in (8, 4, 2, 1):
            other = _shuffle(builder, best, best, [k ^ run for k in range(LANES)])
            best = builder.select(builder.fcmp_ordered(">", best, other), best, other)
        return builder.extract_element(best, _INDEX(0))

    return _lanewise(types.float32, emit, lanes)


def _totals(builder: Any, sums: list[Any]) -> Any:
    """Lane k is the total of `sums[k]`. Each round folds the halves of every run of lanes together."""
    run = LANES // 2
    while run:
        low = [k for k in range(2 * LANES) if not k & run]
        high = [k + run for k in low]
        pairs = zip(sums[::2], sums[1::2] or sums, strict=True)
        sums = [builder.fadd(_shuffle(builder, *pair, low), _shuffle(builder, *pair, high)) for pair in pairs]
        run //= 2
    return sums[0]


@intrinsic
def total(typing: Any, lanes: Any) -> Any:
    """The sum of the lanes."""
    return _lanewise(types.float32, lambda b, x: b.extract_element(_totals(b, [x]), _INDEX(0)), lanes)


def _shorts(context: Any, builder: Any, kind: Any, array: Any, at: Any) -> Any:
    place = builder.bitcast(
        _place(context, builder, kind, array, at), ir.VectorType(ir.IntType(16), 2 * LANES).as_pointer()
    )
    return builder.sext(builder.load(place, align=2), ir.VectorType(_INDEX, 2 * LANES))


def _add_pairs(builder: Any, row: Any, weights: Any, sums: Any) -> Any:
    """Written in the shape that LLVM turns into one multiply-add of 16-bit pairs."""
    products = builder.mul(row, weights)
    even, odd = (_shuffle(builder, products, products, list(range(k, 2 * LANES, 2))) for k in (0, 1))
    return builder.fadd(sums, builder.sitofp(builder.add(even, odd), _FLOATS))


def _add_products(builder: Any, row: Any, weights: Any, sums: Any) -> Any:
    return _call(builder, "fmuladd", row, weights, sums)


@intrinsic
def dots(typing: Any, matrix: Any, rows: Any, at: Any, vector: Any) -> Any:
    """Lane k is the dot product of `vector` with row `rows[at + k]`, or row `at + k` if `rows` is None.

    A vector shorter than the rows meets their first columns. Vectors of int16 are taken 32 at a time.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        width = context.make_array(vector)(context, builder, values[3]).nitems
        stride = builder.extract_value(context.make_array(matrix)(context, builder, values[0]).shape, 1)
        picked = [builder.add(values[2], WORD(k)) for k in range(LANES)]
        if rows != types.none:
            listed = context.make_array(rows)(context, builder, values[1]).data
            picked = [builder.sext(builder.load(builder.gep(listed, [k])), WORD) for k in picked]
        starts = [builder.mul(row, stride) for row in picked]
        sums = [cgutils.alloca_once_value(builder, _FLOATS(None)) for _ in starts]
        paired = vector.dtype == types.int16
        read, accumulate = (_shorts, _add_pairs) if paired else (_floats, _add_products)
        with cgutils.for_range_slice(builder, WORD(0), width, WORD(2 * LANES if paired else LANES)) as (f, _):
            weights = read(context, builder, vector, values[3], f)
            for start, running in zip(starts, sums, strict=True):
                row = read(context, builder, matrix, values[0], builder.add(start, f))
                builder.store(accumulate(builder, row, weights, builder.load(running)), running)
        return _totals(builder, [builder.load(running) for running in sums])

    return _LANES(matrix, rows, types.int64, vector), generate
