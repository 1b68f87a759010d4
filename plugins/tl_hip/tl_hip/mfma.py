"""The matrix instructions of CDNA2 and CDNA3.

The hardware leaves four rows of one column of the product in each lane. So the operands are passed the other way
round, which transposes it: a lane then has four adjacent elements of a row. They store as one vector, and for
16-bit types they are already laid out as the left operand of a following product.

An instruction takes at most 8 bytes of each operand from a lane. A second record runs it several times over 16
adjacent bytes, which is one load from shared memory and free of bank conflicts. That deals k out to the lanes in
another order, but in the same one for both operands.
"""

from dataclasses import replace

from tl_core.backend.helper import Helper
from tl_core.backend.instructions import Mma
from tl_core.backend.printer import c_type
from tl_core.ir.dtypes import itemsize
from tl_core.ir.layouts import Layout

_SIZE = 16
_GROUPS = 4
"""Of 16 lanes each, which share out k."""
_LOAD_BYTES = 16
_PARAMETERS = "{}* c, const void* a, const void* b"
_FLOAT8 = {"float8_e4m3fnuz": "fp8", "float8_e5m2fnuz": "bf8"}
_SUMS = {"float64": "float64", "int8": "int32"}


def records(arch: str) -> list[Mma]:
    """An instruction that the architecture lacks must never be listed: hipRTC aborts the process on it."""
    single = _instructions(arch)
    return [*single, *map(_deepened, single)]


def _instructions(arch: str) -> list[Mma]:
    found = [
        _mfma("f32_16x16x16f16", "float16", "float16", 16, "_Float16 __attribute__((ext_vector_type(4)))"),
        _mfma("f32_16x16x16bf16_1k", "bfloat16", "bfloat16", 16, "i16 __attribute__((ext_vector_type(4)))"),
        _mfma("f32_16x16x4f32", "float32", "float32", 4, "f32"),
        _mfma("f64_16x16x4f64", "float64", "float64", 4, "f64"),
    ]
    if arch == "gfx90a":
        return [*found, _mfma("i32_16x16x16i8", "int8", "int8", 16, "i32")]
    found += [_mfma(f"f32_16x16x32_{_FLOAT8[b]}_{_FLOAT8[a]}", a, b, 32, "i64") for a in _FLOAT8 for b in _FLOAT8]
    return [*found, _mfma("i32_16x16x32_i8", "int8", "int8", 32, "i64")]


def _mfma(name: str, a_dtype: str, b_dtype: str, k: int, operand: str) -> Mma:
    c_dtype, factor = _SUMS.get(a_dtype, "float32"), _factor(k)
    group_step, register_step = (1, _GROUPS) if c_dtype == "float64" else (4, 1)
    product = Layout((_SIZE, _SIZE), [(_SIZE, 0, 1), (_GROUPS, 1, group_step)], [(4, 1, register_step)])
    parameters = _PARAMETERS.format(c_type(c_dtype))
    instruction = Helper.function(
        f"tl_mfma_{name}",
        "void",
        parameters,
        f"using Operand = {operand};\n"
        f"using Accumulator = {c_type(c_dtype)} __attribute__((ext_vector_type(4)));\n"
        "Accumulator d = {c[0], c[1], c[2], c[3]};\n"
        f"d = __builtin_amdgcn_mfma_{name}(*(const Operand*)a, *(const Operand*)b, d, 0, 0, 0);\n"
        "c[0] = d[0], c[1] = d[1], c[2] = d[2], c[3] = d[3];",
        model=f"mfma<{_SIZE}, {k}, Type::{b_dtype}, Type::{a_dtype}>",
    )
    swapped = f"{instruction.name}(c, b, a);"
    helper = Helper.function(f"{instruction.name}_transposed", "void", parameters, swapped, needs=(instruction,))
    return Mma(f"v_mfma_{name}", a_dtype, b_dtype, c_dtype, factor, factor, product, _SIZE * k, helper)


def _factor(k: int) -> Layout:
    return Layout((_SIZE, k), [(_SIZE, 0, 1), (_GROUPS, 1, k // _GROUPS)], [(k // _GROUPS, 1, 1)])


def _deepened(single: Mma) -> Mma:
    step = single.a.register_count * itemsize(single.a_dtype)
    times, once = _LOAD_BYTES // step, single.helper
    body = "\n".join(f"{once.name}(c, (const u8*)a + {at}, (const u8*)b + {at});" for at in range(0, _LOAD_BYTES, step))
    parameters = _PARAMETERS.format(c_type(single.c_dtype))
    helper = Helper.function(f"{once.name}_x{times}", "void", parameters, body, needs=(once,))
    factor = _factor(single.a.shape[1] * times)
    return replace(single, name=f"{single.name} ×{times}", a=factor, b=factor, helper=helper)
