"""What the Numba kernels share: four decorators, a few intrinsics, and access to buffers.

An intrinsic is a machine operation that Numba doesn't offer, written in LLVM's IR. It can be called
only from compiled code, and without its first parameter. Neither the intrinsics nor the kernels
check bounds. Kernels often cast an index to ``np.uint64``, which spares Numba's test for a negative
index.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
import pyarrow as pa
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic
from numpy.typing import DTypeLike, NDArray

from djoin.kernels.cache import KernelCache

Array: TypeAlias = NDArray[Any]
F = TypeVar("F", bound=Callable[..., Any])

# How many rows ahead a kernel prefetches, so that cache misses overlap.
LOOKAHEAD = 16
# Text of up to this many bytes is copied as one block of this size, which needs no call to memcpy.
# The block overruns shorter text, so the target buffer needs this much room to spare.
BLOCK = 32
# A counter that starts at a literal 0 makes Numba compile the functions that it is passed to twice.
ZERO = cast(int, np.int64(0))
_SMALL_BYTES = 2**17  # Below this, malloc reuses its pages too.


def kernel(func: F, **options: Any) -> F:
    """Compile a function on its first call, to run without the GIL, and cache it on disk."""
    usual = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    dispatcher = numba.njit(**usual | options)(func)
    with suppress(RuntimeError):  # Neither the install nor the user's cache folder is writable.
        dispatcher._cache = KernelCache(func)
    return cast(F, dispatcher)


def loop(func: F) -> F:
    """Compile a function that allocates no array, and inline it into compiled callers.

    Such a function needs no reference counting, whose atomic steps cost more than comparing a key.
    Its caller passes in the arrays that it fills.
    """
    return kernel(func, _nrt=False, forceinline=True)


def subroutine(func: F) -> F:
    """Compile a long function as ``loop`` does, but don't force it into its callers."""
    return kernel(func, _nrt=False, forceinline=False)


def brief(func: F) -> F:
    """Compile a function as ``loop`` does, but keep the GIL: it ends sooner than a thread wakes."""
    return kernel(func, _nrt=False, nogil=False)


def typed_intrinsic(define: Callable[..., Any]) -> Any:
    """Apply Numba's ``intrinsic``, typed as ``Any`` since calls omit the first parameter."""
    return intrinsic(define)


def address_of(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    """Emit the code that computes a pointer to ``array[index]``."""
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


@typed_intrinsic
def prefetch(_typer: Any, array: Any, index: Any) -> Any:
    """Start loading ``array[index]`` into the CPU's cache. Even an index out of range is safe."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = address_of(context, builder, signature.args[0], *args)
        flag = ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, flag, flag, flag])
        call = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        # The flags say: for reading, keep in every cache level, data rather than code.
        builder.call(call, [builder.bitcast(address, cgutils.voidptr_t), flag(0), flag(3), flag(1)])

    return types.void(array, types.int64), emit


@typed_intrinsic
def load_word(_typer: Any, data: Any, start: Any) -> Any:
    """Return the eight bytes at ``data[start]`` as an unsigned word, at any alignment."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = address_of(context, builder, signature.args[0], *args)
        return builder.load(builder.bitcast(address, ir.IntType(64).as_pointer()), align=1)

    return types.uint64(data, types.int64), emit


@typed_intrinsic
def copy_bytes(_typer: Any, target: Any, at: Any, source: Any, start: Any, count: Any) -> Any:
    """Copy ``count`` bytes from ``source[start]`` to ``target[at]``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        into = address_of(context, builder, signature.args[0], args[0], args[1])
        origin = address_of(context, builder, signature.args[2], args[2], args[3])
        cgutils.raw_memcpy(builder, into, origin, args[4], 1)

    return types.void(target, types.int64, source, types.int64, types.int64), emit


def mover(size: int) -> Any:
    """Return an intrinsic that copies so many bytes from ``data[start]`` to ``data[at]``.

    The two may overlap.
    """

    def move(_typer: Any, data: Any, at: Any, start: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
            block = ir.VectorType(ir.IntType(8), size).as_pointer()
            into, origin = (
                builder.bitcast(address_of(context, builder, data, args[0], index), block)
                for index in args[1:]
            )
            builder.store(builder.load(origin, align=1), into, align=1)

        return types.void(data, types.int64, types.int64), emit

    return typed_intrinsic(move)


@typed_intrinsic
def choose(_typer: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """Return one of two words with no branch, for a condition that the CPU can't predict."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        chosen = builder.select(*args)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return types.int64(types.boolean, types.int64, types.int64), emit


@typed_intrinsic
def opaque(_typer: Any, word: Any) -> Any:
    """Return the word unchanged, in a way that the optimiser can't see through.

    This keeps branch-free code as it is. The compiler would otherwise turn a mask that comes from a
    comparison back into a branch, which the CPU mispredicts.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.asm(ir.FunctionType(args[0].type, [args[0].type]), "", "=r,0", args, False)

    return types.int64(types.int64), emit


@typed_intrinsic
def never_inline(_typer: Any) -> Any:
    """Keep the calling function, which can't be a ``loop``, from being inlined into its callers."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.function.attributes.add("noinline")

    return types.void(), emit


@typed_intrinsic
def swap_bytes(_typer: Any, word: Any) -> Any:
    """Return the word with its bytes in reverse order."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bswap(args[0])

    return types.int64(types.int64), emit


@typed_intrinsic
def count_ones(_typer: Any, word: Any) -> Any:
    """Return how many of a word's bits are set."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ctpop(args[0])

    return types.int64(types.int64), emit


@typed_intrinsic
def store_at(_typer: Any, address: Any, value: Any) -> Any:
    """Write a number to a raw memory address, at any alignment."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[1], builder.inttoptr(args[0], args[1].type.as_pointer()), align=1)

    return types.void(types.int64, value), emit


def empty(length: int, dtype: DTypeLike = np.int64) -> Array:
    """Return an uninitialised array, from Arrow's memory pool unless it is small.

    The pool reuses its pages, whereas ``np.empty`` would pay a page fault for each new one. But a
    call to the pool gives up the GIL, and waiting for that costs more than a small array does.
    """
    nbytes = length * np.dtype(dtype).itemsize
    if 0 < nbytes < _SMALL_BYTES:
        return np.empty(length, dtype)
    return np.frombuffer(pa.allocate_buffer(nbytes), dtype)


def read_only(array: Array) -> Array:
    """Return a read-only, contiguous view of an array, to pass to a kernel.

    Numba treats read-only and writable arrays as different types, and would compile the kernel
    again for each mix of the two.
    """
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def fixed_values(array: pa.Array, dtype: DTypeLike) -> Array:
    """View a fixed-width Arrow array's values in NumPy. A null's value is arbitrary."""
    if not len(array):
        return np.empty(0, dtype)
    width = array.type.byte_width
    count = len(array) * width // np.dtype(dtype).itemsize
    return np.frombuffer(array.buffers()[1], dtype, count, array.offset * width)


def text_buffers(array: pa.Array) -> tuple[Array, Array]:
    """View a large string or large binary Arrow array in NumPy, as offsets and bytes.

    Row ``i`` is ``data[offsets[i] : offsets[i + 1]]``.
    """
    if not len(array):
        return read_only(np.zeros(1, np.int64)), read_only(np.empty(0, np.uint8))
    _, offsets, data = array.buffers()
    return (
        read_only(np.frombuffer(offsets, np.int64, len(array) + 1, array.offset * 8)),
        read_only(np.frombuffer(data or b"", np.uint8)),
    )
