"""Teaches Numba two types: a `State`, passed as one pointer, and text, passed as its UTF-8 bytes.

A state's fields lie in a block of 8-byte words: a number takes one, a nested state one (its address),
and an array its address followed by its shape. Python owns all of that memory, so kernels count no
references, and the cost of a call does not depend on the number of arrays.
"""

import hashlib
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate
from numba.np.arrayobj import populate_array
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Text: TypeAlias = Any
"""A `str` in Python; in a kernel, the array of its UTF-8 bytes."""

Function = TypeVar("Function", bound=Callable[..., Any])
WORD = ir.IntType(64)
BYTES = types.Array(types.uint8, 1, "C", readonly=True)


def untyped(decorator: Any) -> Callable[[Function], Function]:
    """Present one of Numba's decorators to the type checker as leaving its function alone."""
    return cast("Callable[[Function], Function]", decorator)


def intrinsic(define: Callable[..., Any]) -> Any:
    """Declare a function, for kernels only, that writes its own LLVM code."""
    return extending.intrinsic(define)


class StateType(types.Type):  # type: ignore[misc]
    """The layout of one class of state: the type and first word of each field."""

    def __init__(self, owner: type, fields: dict[str, Any]) -> None:
        self.owner = owner
        self.fields = fields
        self.offsets: dict[str, int] = {}
        self.words = 0
        for name, field in fields.items():
            self.offsets[name] = self.words
            self.words += 1 + getattr(field, "ndim", 0)
        nested = [field for field in fields.values() if isinstance(field, StateType)]
        self.built_in: bool = owner.__module__.startswith("driftrec.") and all(f.built_in for f in nested)
        version = "" if self.built_in else id(owner)  # A notebook may define a class again.
        digest = hashlib.sha256(f"{owner.__module__}.{owner.__qualname__}{version}{fields}".encode()).hexdigest()
        super().__init__(f"{owner.__name__}_{digest[:12]}")


_state_types: dict[Any, StateType] = {}


def state_type(owner: type, fields: dict[str, Any]) -> StateType:
    key = (owner, *fields, *map(id, fields.values()))  # Numba interns types, and hashes them slowly.
    if key not in _state_types:
        _state_types[key] = StateType(owner, fields)
    return _state_types[key]


class StrType(types.Array):  # type: ignore[misc]
    """The bytes of a Python string, borrowed for the length of a call."""


STR = StrType(types.uint8, 1, "C", readonly=True, name="utf8")
extending.register_model(StateType)(extending.models.OpaqueModel)
extending.register_model(StrType)(extending.models.ArrayModel)


def array_at(context: Any, builder: Any, kind: Any, address: Any, shape: list[Any]) -> Any:
    array = context.make_array(kind)(context, builder)
    strides = [WORD(context.get_abi_sizeof(context.get_data_type(kind.dtype)))]
    for extent in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], extent))
    populate_array(array, data=address, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None)
    return array._getvalue()


@untyped(extending.unbox(StateType))
def _unbox_state(kind: StateType, address: Any, call: Any) -> Any:
    return extending.NativeValue(call.pyapi.long_as_voidptr(address))


@untyped(extending.unbox(StrType))
def _unbox_str(kind: StrType, text: Any, call: Any) -> Any:
    valid, address, length = call.pyapi.string_as_string_and_size(text)
    array = array_at(call.context, call.builder, kind, address, [length])
    return extending.NativeValue(array, is_error=call.builder.not_(valid))


@untyped(extending.lower_cast(StrType, types.Array))
def _str_as_bytes(context: Any, builder: Any, source: Any, target: Any, text: Any) -> Any:
    return text


def _word(builder: Any, state: Any, offset: int, holds: Any) -> Any:
    word = builder.gep(builder.bitcast(state, WORD.as_pointer()), [WORD(offset)])
    return builder.bitcast(word, holds.as_pointer())


def _load_constant(builder: Any, word: Any) -> Any:
    """Only Python moves arrays, never during a call, so LLVM may lift these loads out of loops."""
    value = builder.load(word)
    value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return value


@untyped(extending.lower_getattr_generic(StateType))
def _get_field(context: Any, builder: Any, kind: StateType, state: Any, name: str) -> Any:
    field, offset = kind.fields[name], kind.offsets[name]
    if isinstance(field, StateType):
        return _load_constant(builder, _word(builder, state, offset, cgutils.voidptr_t))
    if isinstance(field, types.Array):
        address = _word(builder, state, offset, context.get_data_type(field.dtype).as_pointer())
        shape = [_load_constant(builder, _word(builder, state, offset + 1 + k, WORD)) for k in range(field.ndim)]
        return array_at(context, builder, field, _load_constant(builder, address), shape)
    return context.unpack_value(builder, field, _word(builder, state, offset, context.get_data_type(field)))


@untyped(extending.lower_setattr_generic(StateType))
def _set_field(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    kind, given = signature.args
    field = kind.fields[name]
    word = _word(builder, arguments[0], kind.offsets[name], context.get_data_type(field))
    context.pack_value(builder, field, context.cast(builder, arguments[1], given, field), word)


@extending.infer_getattr
class _Attributes(AttributeTemplate):  # type: ignore[misc]
    key = StateType

    def generic_resolve(self, kind: StateType, name: str) -> Any:
        if name in kind.fields:
            return kind.fields[name]
        method = getattr(kind.owner, name)._numba_type_

        class Method(AbstractTemplate):  # type: ignore[misc]
            key = (StateType, name)

            def generic(self, arguments: Any, keywords: Any) -> Any:
                return method.get_call_type(self.context, (kind, *arguments), keywords).as_method()

        return types.BoundFunction(Method, kind)


def allow_method(name: str) -> None:
    """Let kernels call `state.name(...)`. The state's class picks the code, when it is compiled."""

    @untyped(extending.lower_builtin((StateType, name), StateType, types.VarArg(types.Any)))
    def call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function = context.get_function(getattr(signature.args[0].owner, name)._numba_type_, signature)
        context.add_linking_libs(function.libs)
        return function(builder, arguments)
