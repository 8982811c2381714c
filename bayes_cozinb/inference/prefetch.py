"""A hint that brings an array's element into the processor's cache, for loops compiled by Numba."""

from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic

READ, KEEP_CLOSE, DATA = 0, 3, 1  # the options of llvm.prefetch


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """``prefetch(array, index)`` on a flat, contiguous array. It changes no value, and cannot fault."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        first = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(first, [arguments[1]]), ir.PointerType())
        values = [address, *map(ir.IntType(32), (READ, KEEP_CLOSE, DATA))]
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        builder.call(builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind), values)

    return numba.void(array, index), emit
