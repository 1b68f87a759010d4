"""The instructions that move tiles: `ldmatrix`, and sm_90's `stmatrix` and tensor memory accelerator."""

from tl_core.backend.helper import Helper
from tl_core.backend.instructions import BulkCopy, Instruction, MatrixMove, PanelFormat
from tl_core.ir.layouts import Layout
from tl_cuda.capabilities import HOPPER
from tl_cuda.ptx import SHARED_ADDRESS

# Float max and min are left out: TMA has them for 16-bit types only, where `red` is as wide.
_REDUCTIONS = frozenset(
    [("add", dtype) for dtype in ("float16", "bfloat16", "float32", "int32", "uint32", "uint64")]
    + [(op, dtype) for op in ("max", "min") for dtype in ("int32", "uint32", "int64", "uint64")]
)


def records(capability: int) -> list[Instruction]:
    forms = [(16, True), (8, False), (16, False), (32, False)]
    directions = [False] if capability < HOPPER else [False, True]
    found: list[Instruction] = [
        _matrix_move(stores, matrices, element_bits, transposed)
        for stores in directions
        for matrices in (4, 2, 1)
        for element_bits, transposed in forms
    ]
    if capability == HOPPER:
        found.append(PanelFormat("swizzled panels", widths=(128, 64, 32), run=16, line=128, rows=8))
        found.append(BulkCopy("TMA", 5, 256, global_alignment=16, shared_alignment=128, reductions=_REDUCTIONS))
    return found


def _matrix_move(stores: bool, matrices: int, element_bits: int, transposed: bool) -> MatrixMove:
    """Moves matrices of eight 16-byte rows, of which each lane holds one word."""
    run, along, across = 32 // element_bits, int(not transposed), int(transposed)
    layout = Layout((8 * matrices, 4 * run), [(4, along, run), (8, across, 1)], [(run, along, 1), (matrices, 0, 8)])
    family, suffix = "stmatrix" if stores else "ldmatrix", ".trans" if transposed else ""
    spelling = f"{family}.sync.aligned.m8n8.x{matrices}{suffix}.shared.b16"
    words = "{" + ",".join(f"%{i}" for i in range(matrices)) + "}"
    held = ", ".join(f'"{"r" if stores else "=r"}"(((u32*)registers)[{i}])' for i in range(matrices))
    address = '"r"(tl_shared_address(row))'
    if stores:
        body = f'asm volatile("{spelling} [%{matrices}], {words};" :: {held}, {address} : "memory");'
    else:
        body = f'asm volatile("{spelling} {words}, [%{matrices}];" : {held} : {address} : "memory");'
    helper = Helper.function(
        f"tl_{family}_x{matrices}{suffix.replace('.', '_')}",
        "void",
        "void* registers, const void* row",
        body,
        model=f"{family}<{matrices}, {int(transposed)}>",
        needs=(SHARED_ADDRESS,),
    )
    return MatrixMove(f"{family}.x{matrices}{suffix}", stores, element_bits, layout, helper)
