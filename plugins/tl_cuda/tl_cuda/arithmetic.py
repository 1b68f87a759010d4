"""Arithmetic and conversions that have an instruction of their own."""

from tl_core.backend.helper import Helper
from tl_core.backend.printer import Spelling
from tl_core.backend.printer.signatures import approximations, builtin
from tl_core.ir.rounding import DIRECTED
from tl_cuda import min_max
from tl_cuda.capabilities import ADA, AMPERE, HOPPER
from tl_cuda.ptx import CONSTRAINTS, asm, holes, operand

Table = dict[tuple[str, ...], Helper | Spelling]

_HALVES = {"float16": "f16", "bfloat16": "bf16"}
_FLOAT8 = {"float8_e4m3fn": "e4m3", "float8_e5m2": "e5m2"}
_SUFFIXES = {"rz": "rz", "rm": "rd", "rp": "ru"}
"""CUDA's names for the directed roundings."""
_BINARY = ("div", "pow")


def _instruction(mnemonic: str, result: str, *sources: str) -> Helper:
    """It is not volatile, so the toolchain may share, move or drop it."""
    inputs = [operand(CONSTRAINTS[held], name) for held, name in zip(sources, "abc")]
    output = operand("=" + CONSTRAINTS[result], "d")
    statement = asm(f"{mnemonic} {holes(0, len(sources) + 1)};", *inputs, outputs=[output], pure=True)
    parameters = ", ".join(f"{held} {name}" for held, name in zip(sources, "abc"))
    model = mnemonic.replace(".", "_")
    return Helper.function(f"tl_ptx_{model}", result, parameters, f"{result} d;\n{statement}\nreturn d;", model)


def _calling(helper: Helper, arguments: str) -> Spelling:
    return Spelling(f"{helper.name}({arguments})", (helper,))


def operations(capability: int) -> Table:
    table: Table = {
        ("rsqrt", "float32"): builtin("rsqrt", "float32", "rsqrtf"),
        ("rsqrt", "float64"): builtin("rsqrt", "float64", "rsqrt"),
        ("popcount", "uint32"): builtin("popcount", "uint32", "__popc"),
        ("popcount", "uint64"): builtin("popcount", "uint64", "__popcll"),
        ("clz", "uint32"): builtin("clz", "uint32", "__clz"),
        ("clz", "uint64"): builtin("clz", "uint64", "__clzll"),
        ("dp4a", "int32"): builtin("dp4a", "int32", "__dp4a", arity=3),
    }
    for name in ("max", "min") if capability >= AMPERE else ():
        table[f"nan_{name}", "float32"] = _instruction(f"{name}.NaN.f32", "f32", "f32", "f32")
    table |= _ieee() | _intrinsics() | min_max.spellings() | _halves(capability)
    return table | _conversions(capability) | _rounded_conversions(capability)


def _ieee() -> Table:
    table: Table = {}
    for name, arity in (("add", 2), ("sub", 2), ("mul", 2), ("div", 2), ("sqrt", 1), ("fma", 3)):
        for dtype, letter, fused in (("float32", "f", "__fmaf"), ("float64", "d", "__fma")):
            function = fused if name == "fma" else f"__{letter}{name}"
            if name != "fma":
                table[f"ieee_{name}", dtype] = builtin(f"ieee_{name}", dtype, f"{function}_rn", arity)
            for rounding, suffix in _SUFFIXES.items():
                operation = f"ieee_{name}_{rounding}"
                table[operation, dtype] = builtin(operation, dtype, f"{function}_{suffix}", arity)
    return table


def _intrinsics() -> Table:
    """Unlike those of `fast_operations`, these keep subnormal values."""
    functions = {name: f"__{name}f" for name in ("exp", "exp10", "log", "log2", "log10", "sin", "cos", "tan")}
    functions |= {"div": "__fdividef", "pow": "__powf"}
    return {
        (f"approximate_{name}", "float32"): builtin(f"approximate_{name}", "float32", function, 1 + (name in _BINARY))
        for name, function in functions.items()
    }


def _native_halves(capability: int) -> dict[str, str]:
    return _HALVES if capability >= AMPERE else {"float16": _HALVES["float16"]}


def _halves(capability: int) -> Table:
    table: Table = {}
    operations = ("add", "sub", "mul", "min", "max") if capability >= AMPERE else ("add", "sub", "mul")
    for dtype, name in _native_halves(capability).items():
        for suffix, held in (("", "u16"), ("x2", "u32")):
            key = dtype + suffix
            table["fma", key] = fma = _instruction(f"fma.rn.{name}{suffix}", held, held, held, held)
            for operation in operations:
                table[operation, key] = _instruction(f"{operation}.{name}{suffix}", held, held, held)
            if dtype == "bfloat16" and capability < HOPPER:  # sm_80 has only the fused form: with 1, -1 and -0
                one, minus_one, minus_zero = (f"0x{bits * (2 if suffix else 1)}u" for bits in ("3f80", "bf80", "8000"))
                table["add", key] = _calling(fma, f"{{0}}, {one}, {{1}}")
                table["sub", key] = _calling(fma, f"{{1}}, {minus_one}, {{0}}")
                table["mul", key] = _calling(fma, f"{{0}}, {{1}}, {minus_zero}")
    return table


def _conversions(capability: int) -> Table:
    """An instruction that packs two values takes the high one first."""
    widen = _instruction("cvt.f32.f16", "f32", "u16")
    table: Table = {
        ("cast", "float16", "float32"): widen,
        ("cast", "float32", "int32"): _instruction("cvt.rzi.s32.f32", "i32", "f32"),  # saturates, and NaN gives 0
        ("cast", "float32", "uint32"): _instruction("cvt.rzi.u32.f32", "u32", "f32"),
    }
    # From a narrow integer, the toolchain would pick a conversion that runs at a quarter of the rate.
    for dtype in ("int8", "uint8", "int16", "uint16"):
        table["cast", dtype, "float32"] = _instruction("cvt.rn.f32.s32", "f32", "i32")
    for dtype, name in _native_halves(capability).items():
        table["cast", "float32", dtype] = _instruction(f"cvt.rn.{name}.f32", "u16", "f32")
    for dtype, name in _HALVES.items() if capability >= AMPERE else ():
        pack = _instruction(f"cvt.rn.{name}x2.f32", "u32", "f32", "f32")
        table["cast", "float32", f"{dtype}x2"] = _calling(pack, "{1}, {0}")
    for dtype, name in _FLOAT8.items() if capability >= ADA else ():
        pack = _instruction(f"cvt.rn.satfinite.{name}x2.f32", "u16", "f32", "f32")
        unpack = _instruction(f"cvt.rn.f16x2.{name}x2", "u32", "u16")
        table["cast", "float32", f"{dtype}x2"] = _calling(pack, "{1}, {0}")
        table["cast", "float32", dtype] = Spelling(f"{name}({pack.name}(0.0f, {{0}}))", (pack,))
        table["cast", f"{dtype}x2", "float16x2"] = unpack
        table["cast", dtype, "float16"] = Spelling(f"f16({unpack.name}({{0}}))", (unpack,))
        table["cast", dtype, "float32"] = Spelling(f"{widen.name}(f16({unpack.name}({{0}})))", (widen, unpack))
    return table


def _rounded_conversions(capability: int) -> Table:
    table: Table = {}
    for rounding in DIRECTED:
        table["cast", "float64", "float32", rounding] = _instruction(f"cvt.{rounding}.f32.f64", "f32", "f64")
        table["cast", "float32", "float16", rounding] = _instruction(f"cvt.{rounding}.f16.f32", "u16", "f32")
    if capability < AMPERE:
        return table
    for rounding in DIRECTED if capability >= HOPPER else ("rz",):
        table["cast", "float32", "bfloat16", rounding] = _instruction(f"cvt.{rounding}.bf16.f32", "u16", "f32")
    for rounding in ("rna", "rn", "rz") if capability >= HOPPER else ("rna",):
        word = _instruction(f"cvt.{rounding}.tf32.f32", "u32", "f32")
        # The low bits of a tf32 are unspecified.
        spelling = Spelling(f"__builtin_bit_cast(f32, {word.name}({{0}}) & 0xffffe000u)", (word,))
        table["cast", "float32", "tfloat32", rounding] = spelling
    return table


def fast_operations() -> Table:
    def approximate(name: str) -> Helper:
        return _instruction(f"{name}.approx.ftz.f32", "f32", "f32")

    return {
        **approximations(exp2=approximate("ex2"), log2=approximate("lg2"), reciprocal=approximate("rcp")),
        **{(name, "float32"): approximate(name) for name in ("sqrt", "rsqrt", "sin", "cos")},
        ("tanh", "float32"): _instruction("tanh.approx.f32", "f32", "f32"),
    }
