"""How large a program may be. Each limit is far above real use, and past it a program is refused at once."""

THREADS = 1024
"""In a block."""

TILE_ELEMENTS = 2**20
"""In a shared tile or a fragment."""

LOCAL_ELEMENTS = 2**12
"""In a thread's own array."""

PARALLEL_STEPS = 2**24

RANK = 16

NESTING = 48
"""Loops, conditions and macro calls inside each other."""

TRACED_STATEMENTS = 10_000
"""Python statements run while one program is built, counting each step of a Python loop."""

UNROLLED_STATEMENTS = 2**16
"""Statements once `T.unroll` and `T.vectorized` loops are written out."""

EXPRESSION_NODES = 2_000
"""Operations in one expression. A name counts as one. Inside a launch, a larger one is split into named parts."""

EXPRESSION_DEPTH = 130

EXPRESSION_PARTS = 4_000
"""In one statement."""

LANES = 64
"""Of a vector, and so of a slice that is used as a value."""
