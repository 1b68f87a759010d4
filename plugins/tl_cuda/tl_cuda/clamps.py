"""Works round a fault of ptxas 13.0, which fuses max(min(a, b), 0) with a later test of whether that equals b.

The test then comes out wrong. The optimiser finds such clamps in selections and branches too, so the source cannot
rule them out. They are looked for in the machine code, and kept apart in the PTX.
"""

import re
import struct

import numpy as np

from tl_cuda.ptx import identity

_EXECUTABLE = 4
"""A flag of an ELF section."""
_CLAMP = re.compile(r"^\s*(?:max|min\.relu|max\.relu)\.s32\s+(%\w+),[^;]*;", re.MULTILINE)


def are_fused(cubin: bytes) -> bool:
    """Whether its code holds a VIMNMX.RELU that sets a predicate. An instruction is two 64-bit words."""
    table, count = struct.unpack_from("<Q12xH", cubin, 0x28)
    sections = struct.iter_unpack("<8xQ8xQQ24x", cubin[table : table + 64 * count])
    code = b"".join(cubin[start : start + size] for flags, start, size in sections if flags & _EXECUTABLE)
    low, high = np.frombuffer(code, "<u8").reshape(-1, 2).T
    is_min_or_max, is_relu, predicates = low & 0x1FF == 0x48, high >> 12 & 1 == 1, high >> 17 & 0x3F
    return bool(np.any(is_min_or_max & is_relu & (predicates != 0x3F)))


def kept_apart(ptx: str) -> bytes:
    """An image for the driver to compile, whose own ptxas may have the fault."""
    return _CLAMP.sub(lambda clamp: f"{clamp[0]} {identity(clamp[1], clamp[1])}", ptx).encode() + b"\0"
