"""What the Numba kernels share: the decorator, a few machine operations, and buffers."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
import pyarrow as pa
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]
F = TypeVar("F", bound=Callable[..., Any])

# How many rows ahead a kernel asks for memory, so that cache misses overlap.
LOOKAHEAD = 16
# Text up to this long is copied as one fixed block, which needs no call to memcpy.
BLOCK = 32


def kernel(func: F, **options: Any) -> F:
    """Compile on first call, without the GIL, and keep the machine code on disk."""
    options |= {"nogil": True, "error_model": "numpy"}
    try:
        return cast(F, numba.njit(cache=True, **options)(func))
    except RuntimeError:  # Neither the install nor the user's cache folder is writable.
        return cast(F, numba.njit(**options)(func))


def loop(func: F) -> F:
    """A kernel that makes no array, and so needn't count references, which takes atomic steps."""
    return kernel(func, _nrt=False, forceinline=True)


def _operation(define: Callable[..., Any]) -> Any:
    return intrinsic(define)


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


@_operation
def prefetch(_typer: Any, array: Any, index: Any) -> Any:
    """Start loading ``array[index]``. Any index is safe."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature.args[0], *args)
        flag = ir.IntType(32)
        shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, flag, flag, flag])
        call = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        builder.call(call, [builder.bitcast(address, cgutils.voidptr_t), flag(0), flag(3), flag(1)])

    return types.void(array, types.int64), emit


@_operation
def load_word(_typer: Any, data: Any, start: Any) -> Any:
    """The eight bytes at ``data[start]``, at any alignment."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature.args[0], *args)
        return builder.load(builder.bitcast(address, ir.IntType(64).as_pointer()), align=1)

    return types.uint64(data, types.int64), emit


@_operation
def copy_bytes(_typer: Any, target: Any, at: Any, source: Any, start: Any, count: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        into = _address(context, builder, signature.args[0], args[0], args[1])
        origin = _address(context, builder, signature.args[2], args[2], args[3])
        cgutils.raw_memcpy(builder, into, origin, args[4], 1)

    return types.void(target, types.int64, source, types.int64, types.int64), emit


@_operation
def opaque(_typer: Any, word: Any) -> Any:
    """The word itself. The compiler can't see that, nor turn a mask of it back into a branch."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.asm(ir.FunctionType(args[0].type, [args[0].type]), "", "=r,0", args, False)

    return types.int64(types.int64), emit


@_operation
def swap_bytes(_typer: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bswap(args[0])

    return types.int64(types.int64), emit


@_operation
def store_at(_typer: Any, address: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[1], builder.inttoptr(args[0], args[1].type.as_pointer()), align=1)

    return types.void(types.int64, value), emit


@_operation
def store_bytes_at(_typer: Any, address: Any, source: Any, start: Any, count: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        origin = _address(context, builder, signature.args[1], args[1], args[2])
        cgutils.raw_memcpy(builder, builder.inttoptr(args[0], origin.type), origin, args[3], 1)

    return types.void(types.int64, source, types.int64, types.int64), emit


def empty(length: int, dtype: DTypeLike = np.int64) -> Array:
    """An unfilled array from Arrow's pool, which reuses pages where malloc would fault them in."""
    return np.frombuffer(pa.allocate_buffer(length * np.dtype(dtype).itemsize), dtype)


def frozen(array: Array) -> Array:
    """A read-only view. Numba would compile a kernel again for each mix of writable arguments."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def fixed_values(array: pa.Array, dtype: DTypeLike) -> Array:
    """The values of a fixed-width Arrow array, in place. Those under nulls are arbitrary."""
    if not len(array):
        return np.empty(0, dtype)
    width = array.type.byte_width
    count = len(array) * width // np.dtype(dtype).itemsize
    return np.frombuffer(array.buffers()[1], dtype, count, array.offset * width)


def text_buffers(array: pa.Array) -> tuple[Array, Array]:
    """The offsets and bytes of a large string or binary Arrow array, in place."""
    if not len(array):
        return frozen(np.zeros(1, np.int64)), frozen(np.empty(0, np.uint8))
    _, offsets, data = array.buffers()
    return (
        frozen(np.frombuffer(offsets, np.int64, len(array) + 1, array.offset * 8)),
        frozen(np.frombuffer(data or b"", np.uint8)),
    )
