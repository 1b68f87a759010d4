"""Programs that bring their own answers, for faults that `cpu` would share because they lie in the front end.

Each module defines `expected`, which does in NumPy or plain Python what the program should do.
"""

import textwrap

from tests.fuzz import plain_python
from tests.fuzz.writer import Writer, listed

_HEAD = "import numpy as np\nimport tl_core.language as T\nfrom tests.fuzz.arrays import array\n"


def module(tensors, launch, body, expected, head="", options=None):
    """`tensors` has, by name, a shape, a dtype, and the rest of the arguments of `array`."""
    declared = []
    for name, (shape, dtype, rest) in tensors.items():
        kind = f"StridedTensor({shape}, (0,)," if "strides" in rest else f"Tensor({shape},"
        declared.append(f'{name}: T.{kind} "{dtype}")')
    made = [f'array({shape}, "{dtype}", {rest})' for shape, dtype, rest in tensors.values()]
    lines = [_HEAD, textwrap.dedent(head), f"options = {options or {}}", "", "@T.prim_func"]
    lines += [f"def program({listed(declared)}):", f"    with T.Kernel({launch}:", _indented(body, 2), ""]
    lines += ["def arguments():", f"    return [{listed(made)}]", ""]
    return "\n".join([*lines, f"def expected({listed(tensors)}):", _indented(expected, 1), ""])


def _indented(text, depth):
    return textwrap.indent(textwrap.dedent(text).strip("\n"), "    " * depth)


def _threads(w):
    return w.pick(128, 32, 64, 256, 1, 48)


def steps_that_meet(w):
    m, n, dtype = w.pick(4, 16, 33, 64), w.pick(8, 24, 64, 100), w.pick("int32", "float32")
    place, size = w.pick(("i", m), ("j", n), ("0", 1), ("i // 2", m), ("j % 4", 4), ("(i + j) % 8", 8))
    updates = ["{t} += {x}", "{t} -= {x}", "{t} = {x} + {t}", "{t} = max({t}, {x})", "{t} = min({x}, {t})"]
    update = w.pick(*updates, *["{t} ^= {x}", "{t} |= {x}"] * (dtype == "int32"))
    operand = w.pick("X[i, j]", "2 * X[i, j]", "X[i, j] * X[0, j]")
    guard = w.pick("True", "True", "j <= i", "X[i, j] > 0", f"j < {n - 3}")
    body = f"""
        total = T.alloc_fragment(({size},), "{dtype}")
        T.copy(Y, total)
        for i, j in T.Parallel({m}, {n}):
            if {guard}:
                {update.format(t=f"total[{place}]", x=operand)}
        T.copy(total, Y)
    """
    expected = f"""
        for i, j in np.ndindex({m}, {n}):
            if {guard}:
                {update.format(t=f"Y[{place}]", x=operand)}
    """
    tensors = {"X": ((m, n), dtype, f"-9, 9, {w.between(0, 99)}"), "Y": ((size,), dtype, "-3, 3")}
    return module(tensors, f"1, threads={_threads(w)})", body, expected)


def tensor_layout(w):
    (a, b), (rows, columns) = (w.pick(2, 4, 8) for _ in "ab"), (w.between(1, 4) for _ in "ab")
    shape, order = (rows * a, columns * b), w.random.sample(range(4), 4)
    digits = [f"i // {a}", f"i % {a}", f"j // {b}", f"j % {b}"]
    annotated, op = w.pick("X", "Y"), w.pick("copy", "loop", "atomic", "shared")
    work = {
        "copy": "T.copy(X, Y)",
        "loop": f"for i, j in T.Parallel{shape}:\n    Y[i, j] = X[i, j]",
        "atomic": "T.atomic_add(Y, X)",
        "shared": f'tile = T.alloc_shared({shape}, "float32")\nT.copy(X, tile)\nT.copy(tile, Y)',
    }[op]
    layout = f"T.Layout({shape}, lambda i, j: [{listed(digits[axis] for axis in order)}])"
    split = [rows, a, columns, b]
    expected = f"""
        {annotated} = {annotated}.reshape({[split[axis] for axis in order]}).transpose(np.argsort({order}))
        X, Y = X.reshape({split}), Y.reshape({split})
        Y[...] {"+=" if op == "atomic" else "="} X
    """
    tensors = {"X": (shape, "float32", "-99, 99"), "Y": (shape, "float32", "0, 3")}
    return module(
        tensors, f"1, threads={_threads(w)})", f"T.annotate_layout({{{annotated}: {layout}}})\n{work}", expected
    )


def wide_offset(w):
    """Every element of X is 1, so an offset that wraps shows where it leaves the tensor, or comes back into it."""
    shift = w.pick(20, 22, 24)
    offset = w.pick("{r} << {s}", "{r} * {w}", 'T.cast({r} * {w}, "int64")', "({r} << {h}) * {k}", "{r} * {k} << {h}")
    offset = offset.format(r="Rows[bx]", s=shift, w=2**shift, h=shift - 8, k=256)
    kept = ["at = {}", 'at = T.cast({}, "int64")', *['at = T.alloc_var("int32", {})'] * ("int64" not in offset)]
    named, rows = w.pick(*kept).format(offset), f"0, {2 ** (34 - shift)}, {w.between(0, 99)}"
    tensors = {
        "X": ((2**33,), "int8", "1, 1, strides=[0]"),
        "Rows": ((16,), "int32", rows),
        "Y": ((16, 32), "int8", ""),
    }
    body = f"{named}\nfor i in T.Parallel(32):\n    Y[bx, i] = X[{w.pick('at + i', 'i + at', 'at | i')}]"
    return module(tensors, "16, threads=32) as bx", body, f"Y[...] = Rows[:, None] < {2 ** (33 - shift)}")


def numbers(w):
    def digits():
        return round(w.random.uniform(0.1, 9), 12)

    dtype, n = w.pick("float64", "float64", "float32"), w.pick(16, 37)
    index = w.pick("i", "-1 - i", "-(i + 1)", f"i - {n}")
    formulas = [f"x // {w.pick(0.1, 0.3, 2.5, -0.7)}", f"x % {w.pick(0.1, 0.3, 2.5, -0.7)}", "x"]
    if dtype == "float64":
        formulas += [f"x * ({digits()} if x > 0 else {digits()})", f"({digits()} if i % 2 else {digits()}) / (x + 0.5)"]
    lines = f"x = X[{index}]\n    Y[i] = {w.pick(*formulas)}"
    tensors = {"X": ((n,), dtype, f"-20, 20, {w.between(0, 99)}"), "Y": ((n,), dtype, "")}
    loops = [f"for i in {loop}({n}):\n    {lines}" for loop in (w.pick("T.Parallel", "T.serial"), "range")]
    return module(tensors, "1, threads=1)" if "serial" in loops[0] else f"1, threads={_threads(w)})", *loops)


def infinity(w):
    dtype, sign = w.pick("float8_e5m2", "float8_e5m2", "float16", "bfloat16"), w.pick("", "-")
    value = f'{sign}T.infinity("{dtype}")'
    body = w.pick(f"T.fill(Y, {value})", f"for i in T.Parallel(40):\n    Y[i] = {value}")
    return module({"Y": ((40,), dtype, "")}, f"1, threads={_threads(w)})", body, f"Y[...] = {sign}np.inf")


def random_streams(w):
    """By default a thread's stream is numbered as the thread is in the whole grid."""
    (x, y, z), threads, seed = (w.between(1, 3) for _ in "xyz"), w.pick(32, 5, 64), w.between(0, 999)
    body = f"""
        tx = T.get_thread_binding()
        T.rng_init({seed})
        own = T.rng_rand()
        T.rng_init({seed}, ((bz * {y} + by) * {x} + bx) * {threads} + tx)
        Y[bz, by, bx, tx] = own == T.rng_rand()
    """
    launch = f"{x}, {y}, {z}, threads={threads}) as (bx, by, bz)"
    return module({"Y": ((z, y, x, threads), "int32", "")}, launch, body, "Y[...] = 1")


def own_source(w):
    dtype, taken = w.pick("float16", "bfloat16", "float8_e4m3fn", "float32"), w.pick("V", "float")
    function = w.pick(
        f"float f({taken} x) {{ return 3.0f * (float)x; }}", "float f(V* x) { return 3.0f * (float)x[0]; }"
    )
    source = "template <class V> " * ("V" in function) + f"__device__ {function}"
    place = f"tile[tx % 64, tx * {(step := w.pick(1, 7, 8))} % 64]"
    body = f"""
        tx, tile = T.get_thread_binding(), T.alloc_shared((64, 64), "{dtype}")
        T.copy(X, tile)
        for i, j in T.Parallel(64, 64):
            Turned[i, j] = tile[j, i]
        Y[tx] = T.call_extern("float32", "f", {f"T.address_of({place})" if "*" in function.split(")")[0] else place})
    """
    tensors = {"X": ((64, 64), dtype, "-8, 8"), "Turned": ((64, 64), dtype, ""), "Y": ((128,), "float32", "")}
    expected = f"tx = np.arange(128)\nTurned[...], Y[...] = X.T, 3 * X[tx % 64, tx * {step} % 64].astype('float32')"
    return module(tensors, f"1, threads=128, prelude={source!r})", body, expected, "needs_source = True")


def roles_at_a_barrier(w):
    """Two roles meet at a barrier that each writes for itself."""
    first, n = w.pick(32, 64, 128), w.pick(64, 500)
    threads, barrier = first + w.pick(32, 128), w.pick("T.sync_threads()", "T.sync_threads(); T.sync_threads()")
    body = f"""
        tx, total, done = T.get_thread_binding(), T.alloc_shared((1,), "int32"), T.alloc_barrier({threads - first})
        if {w.pick(f"tx < {first}", f"tx // 32 < {first // 32}")}:
            if tx == {w.between(0, first - 1)}:
                total[0] = 0
                for k in T.serial({n}):
                    total[0] += X[k]
            {barrier}
            T.barrier_wait(done, 0)
        else:
            {barrier}
            Y[tx - {first}] = total[0]
            T.barrier_arrive(done)
    """
    body = 'T.annotate_pass_configs({"tl.disable_thread_storage_sync": True})\n' + textwrap.dedent(body)
    tensors = {"X": ((n,), "int32", "1, 9"), "Y": ((threads - first,), "int32", "")}
    return module(tensors, f"1, threads={threads})", body, "Y[...] = X.sum()")


def python(w):
    """The program may be refused. If not, each block gives what Python gives."""
    body = plain_python.body(w)
    tensors = {"X": ((3, 8), "int32", f"-5, 5, {w.between(0, 99)}"), "Y": ((3, 8), "int32", "")}
    expected = f"X, Y = map(plain_python.Tensor, (X, Y))\nfor b in range(3):\n{_indented(body, 1)}"
    head = (
        "from tests.fuzz import plain_python\nfrom tests.fuzz.plain_python import Counter, counter\nmay_refuse = True"
    )
    return module(tensors, "3, threads=1) as b", body, expected.replace("T.serial", "range"), head)


KINDS = [steps_that_meet, tensor_layout, wide_offset, numbers, infinity, random_streams, own_source, roles_at_a_barrier]
KINDS.append(python)
_WEIGHTED = [*KINDS, steps_that_meet, numbers, *[python] * 5]


def generate(random, barriers=True, kind=None):
    w = Writer(random, (), 1, 0)
    return (kind or w.pick(*(each for each in _WEIGHTED if barriers or each is not roles_at_a_barrier)))(w)
