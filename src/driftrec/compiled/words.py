"""Hashing, prefetching, and text taken eight bytes at a time."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from driftrec.compiled.kernels import kernel
from driftrec.compiled.typed import BYTES, WORD, Text, array_at, intrinsic

_ODD = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
_SHIFTS = np.uint64(30), np.uint64(27), np.uint64(31)


@kernel
def scramble(word: int) -> Any:
    """SplitMix64's output function: every bit of the result depends on every bit of `word`."""
    bits = np.uint64(word) * _ODD[0]
    bits = (bits ^ (bits >> _SHIFTS[0])) * _ODD[1]
    bits = (bits ^ (bits >> _SHIFTS[1])) * _ODD[2]
    return np.int64(bits ^ (bits >> _SHIFTS[2]))


@intrinsic
def word_at(typing: Any, text: Any, at: Any) -> Any:
    """`text[at : at + 8]` as an integer, padded with zeros. Nothing past the text's end is read."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array = context.make_array(text)(context, builder, values[0])
        left = builder.sub(array.nitems, values[1])
        count = builder.select(builder.icmp_signed("<", left, WORD(8)), left, WORD(8))
        bits = builder.trunc(builder.sub(builder.shl(WORD(1), count), WORD(1)), ir.IntType(8))
        eight = ir.VectorType(ir.IntType(8), 8)
        arguments = [
            builder.bitcast(builder.gep(array.data, [values[1]]), eight.as_pointer()),
            ir.IntType(32)(1),
            builder.bitcast(bits, ir.VectorType(ir.IntType(1), 8)),
            eight(None),
        ]
        kind = ir.FunctionType(eight, [argument.type for argument in arguments])
        load = cgutils.get_or_insert_function(builder.module, kind, "llvm.masked.load.v8i8.p0")
        return builder.bitcast(builder.call(load, arguments), WORD)

    return types.int64(text, types.int64), generate


@intrinsic
def text_in(typing: Any, words: Any, start: Any, length: Any) -> Any:
    """The `length` bytes that begin at `words[start]`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = builder.gep(context.make_array(words)(context, builder, values[0]).data, [values[1]])
        return array_at(context, builder, BYTES, builder.bitcast(first, cgutils.voidptr_t), [values[2]])

    return BYTES(words, types.int64, types.int64), generate


@intrinsic
def prefetch(typing: Any, array: Any, row: Any) -> Any:
    """Start to bring `array[row]` into the processor's cache. A row that does not exist does no harm."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        held = context.make_array(array)(context, builder, values[0])
        size = builder.extract_value(held.strides, 0)
        start = builder.gep(builder.bitcast(held.data, cgutils.voidptr_t), [builder.mul(values[1], size)])
        hints = [ir.IntType(32)(hint) for hint in (0, 3, 1)]  # to read, to keep close, data
        kind = ir.FunctionType(ir.VoidType(), [start.type, *(hint.type for hint in hints)])
        fetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(fetch, [start, *hints])
        if array.ndim > 1:
            with cgutils.for_range_slice(builder, WORD(64), size, WORD(64)) as (offset, _):
                builder.call(fetch, [builder.gep(start, [offset]), *hints])

    return types.none(array, types.int64), generate


@kernel
def hash_text(text: Text, key: int) -> int:
    code: int = scramble(key ^ min(len(text), 8) << 56 ^ word_at(text, 0))
    at = 8
    while at < len(text):
        code = scramble(code ^ word_at(text, at))
        at += 8
    return code + (len(text) if at > 8 else 0)
