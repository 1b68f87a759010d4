"""Works round ptxas before 13.4, which fuses integer minima and maxima wrongly.

Of max(max(a, -b), c) it loses the negation, and a test of whether max(min(a, b), 0) equals b comes out wrong. So each
result passes through an identity. The optimiser also finds minima in selections and branches, where the source cannot
guard them: those are looked for in the machine code, and kept apart in the PTX.
"""

import re
import struct

import numpy as np

from tl_core.backend.helper import Helper
from tl_cuda.ptx import asm, identity, operand

FIXED_IN = (13, 4)

_EXECUTABLE = 4
"""A flag of an ELF section."""
_OF_TWO, _OF_THREE = 0x48, 0x0F
"""The opcodes of VIMNMX and VIMNMX3."""
_IN_PTX = re.compile(r"^\s*(?:min|max)(?:\.relu)?\.[su]32\s+(%\w+),[^;]*;", re.MULTILINE)


def spellings() -> dict[tuple[str, ...], Helper]:
    move = asm(identity("%0", "%0"), outputs=[operand("+r", "a")], pure=True)
    faulty = "__CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ < {}{:02}".format(*FIXED_IN)
    unfused = Helper.function("tl_unfused", "i32", "i32 a", f"#if {faulty}\n{move}\n#endif\nreturn a;", "unchanged")
    return {
        (name, dtype): Helper.function(
            f"tl_{name}_{c}", c, f"{c} a, {c} b", f"return tl_unfused(a {sign} b ? a : b);", needs=(unfused,)
        )
        for name, sign in (("min", "<"), ("max", ">"))
        for dtype, c in (("int32", "i32"), ("uint32", "u32"))
    }


def are_fused(cubin: bytes) -> bool:
    """Whether its code holds a VIMNMX3, or a VIMNMX.RELU that sets a predicate. An instruction is two 64-bit words."""
    table, count = struct.unpack_from("<Q12xH", cubin, 0x28)
    sections = struct.iter_unpack("<8xQ8xQQ24x", cubin[table : table + 64 * count])
    code = b"".join(cubin[start : start + size] for flags, start, size in sections if flags & _EXECUTABLE)
    low, high = np.frombuffer(code, "<u8").reshape(-1, 2).T
    opcode, is_relu, predicates = low & 0x1FF, high >> 12 & 1 == 1, high >> 17 & 0x3F
    return bool(np.any((opcode == _OF_THREE) | (opcode == _OF_TWO) & is_relu & (predicates != 0x3F)))


def kept_apart(ptx: str) -> str:
    return _IN_PTX.sub(lambda found: f"{found[0]} {identity(found[1], found[1])}", ptx)
