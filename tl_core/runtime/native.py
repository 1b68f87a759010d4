"""The machine code between a Python call and the driver's launch.

Each variant gets two functions. `admit` runs the checks and the classification of `Rules`, and calls `launch` if
the call is of its site's class and device. If not, it tries the next site, and after the last it hands the call to
Python, which raises the error or adds a site. So the text depends on no driver: all of that is in the `Site`.
"""

import ctypes
from collections.abc import Sequence
from functools import cache
from string import Template
from typing import Any

import tvm_ffi

from tl_core.backend.backend import EntryPoints
from tl_core.runtime import llvm
from tl_core.runtime.formula import Formula, equal, every, leaf, some
from tl_core.runtime.llvm import Body, bare, pointer_to
from tl_core.runtime.plan import MapArgument, Plan, TensorArgument
from tl_core.runtime.rules import Rules

MAX_RANK = 5
"""Of a tensor map."""
_WORD = ctypes.c_int64


class Function(ctypes.Structure):
    """One launch's kernel on one device."""

    _fields_ = (("handle", ctypes.c_uint64), ("resident_blocks", _WORD))


class MapState(ctypes.Structure):
    """The constant arguments for encoding a tensor map, and the latest map beside the values that it is for."""

    _fields_ = (
        *((name, ctypes.c_int32) for name in ("busy", "rank", "dtype", "interleave", "swizzle", "promotion", "fill")),
        ("box", ctypes.c_uint32 * MAX_RANK),
        ("steps", ctypes.c_uint32 * MAX_RANK),
        ("key", _WORD * (2 * MAX_RANK)),  # the address, the sizes, the strides
        ("map", ctypes.c_char * 128),
    )


class Site(ctypes.Structure):
    """What serves one class of call on one device. Setting `device`, or a `next` that points here, publishes it."""

    _fields_ = tuple(
        (name, ctypes.c_uint64)
        for name in (
            *("admit", "run", "owner", "entry", "next", "device", "call_class"),
            *("context", "functions", "maps", "captured", *EntryPoints._fields),
        )
    )


NO_DEVICE = 2**64 - 1

_FIXED = Template("""
@stream = private constant [7 x i8] c"stream\\00"
@fail = private constant [5 x i8] c"fail\\00"
@resolve = private constant [8 x i8] c"resolve\\00"
@two_words = private constant [3 x i8] c"LL\\00"

; Calls a method of the site's owner, which returns an integer. After an exception it gives -1 and leaves that set.
define internal i64 @python(ptr %site, ptr %method, i64 %a, i64 %b) #0 {
  %owner.at = getelementptr i8, ptr %site, i64 $owner
  %owner = load ptr, ptr %owner.at
  %gil = call i32 $PyGILState_Ensure()
  %answer = call ptr (ptr, ptr, ptr, ...) $PyObject_CallMethod(ptr %owner, ptr %method, ptr @two_words, i64 %a, i64 %b)
  %raised = icmp eq ptr %answer, null
  br i1 %raised, label %done, label %answered
answered:
  %number = call i64 $PyLong_AsLongLong(ptr %answer)
  call void $Py_DecRef(ptr %answer)
  br label %done
done:
  %result = phi i64 [-1, %0], [%number, %answered]
  call void $PyGILState_Release(i32 %gil)
  ret i64 %result
}

; Finds the stream and enters the context. Like @admit, it gives 0, or -2 to tell tvm-ffi that Python has raised.
define internal i32 @run(ptr %site, ptr %args) #0 {
  %previous.at = alloca i64
  %capture.at = alloca i32
  %device.at = getelementptr i8, ptr %site, i64 $device
  %device = load i32, ptr %device.at
  %told = call i64 $TVMFFIEnvGetStream(i32 $device_type, i32 %device)
  %allocator = call i64 $TVMFFIEnvGetDLPackManagedTensorAllocator()
  %either = or i64 %told, %allocator
  %silent = icmp eq i64 %either, 0  ; the tensors' framework did not tell tvm-ffi its stream
  br i1 %silent, label %ask, label %context
ask:
  %device.word = zext i32 %device to i64
  %asked = call i64 @python(ptr %site, ptr @stream, i64 %device.word, i64 0)
  %raised = icmp eq i64 %asked, -1
  br i1 %raised, label %error, label %context
context:
  %stream = phi i64 [%told, %0], [%asked, %ask]
  %get.at = getelementptr i8, ptr %site, i64 $get_context
  %get = load ptr, ptr %get.at
  %set.at = getelementptr i8, ptr %site, i64 $set_context
  %set = load ptr, ptr %set.at
  %context.at = getelementptr i8, ptr %site, i64 $context
  %wanted = load i64, ptr %context.at
  store i64 0, ptr %previous.at
  %got = call i32 %get(ptr %previous.at)
  %previous = load i64, ptr %previous.at
  %foreign = icmp ne i64 %previous, %wanted
  br i1 %foreign, label %enter, label %entered
enter:
  %switched = call i32 %set(i64 %wanted)
  %refused = icmp ne i32 %switched, 0
  br i1 %refused, label %failed, label %entered
entered:
  %default = icmp eq i64 %stream, 0  ; which cannot be captured
  br i1 %default, label %work, label %capture
capture:
  %query.at = getelementptr i8, ptr %site, i64 $is_capturing
  %query = load ptr, ptr %query.at
  store i32 0, ptr %capture.at
  %queried = call i32 %query(i64 %stream, ptr %capture.at)
  %state = load i32, ptr %capture.at
  %capturing = icmp ne i32 %state, 0
  br i1 %capturing, label %pin, label %work
pin:
  %captured.at = getelementptr i8, ptr %site, i64 $captured
  store i64 1, ptr %captured.at
  br label %work
work:
  %launched = call i32 @launch(ptr %site, ptr %args, i64 %stream)
  br i1 %foreign, label %leave, label %left
leave:
  %restored = call i32 %set(i64 %previous)
  br label %left
left:
  %fine = icmp eq i32 %launched, 0
  br i1 %fine, label %done, label %failed
failed:
  %status = phi i32 [%switched, %enter], [%launched, %left]
  %status.word = zext i32 %status to i64
  %never = call i64 @python(ptr %site, ptr @fail, i64 %status.word, i64 0)
  br label %error
error:
  ret i32 -2
done:
  ret i32 0
}

define internal i32 @pass_on(ptr %site, ptr %args, i32 %count) #0 {
  %next.at = getelementptr i8, ptr %site, i64 $next
  %next = load atomic ptr, ptr %next.at acquire, align 8
  %last = icmp eq ptr %next, null
  br i1 %last, label %python, label %native
native:
  %admit.at = getelementptr i8, ptr %next, i64 $admit
  %admit = load ptr, ptr %admit.at
  %code = call i32 %admit(ptr %next, ptr %args, i32 %count)
  ret i32 %code
python:
  %args.word = ptrtoint ptr %args to i64
  %count.word = zext i32 %count to i64
  %answer = call i64 @python(ptr %site, ptr @resolve, i64 %args.word, i64 %count.word)
  %raised = icmp eq i64 %answer, -1
  %result = select i1 %raised, i32 -2, i32 0
  ret i32 %result
}

define internal i32 @entry(ptr %unused, ptr %args, i32 %count, ptr %result) #0 {
  %code = call i32 @admit(ptr $first_site, ptr %args, i32 %count)
  ret i32 %code
}

define i32 @__tvm_ffi_link(ptr %unused, ptr %args, i32 %count, ptr %result) #0 {
  store ptr @entry, ptr getelementptr (i8, ptr $first_site, i64 $entry)
  store ptr @admit, ptr getelementptr (i8, ptr $first_site, i64 $admit)
  store ptr @run, ptr getelementptr (i8, ptr $first_site, i64 $run)
  ret i32 0
}
""")

_TENSOR_MAP = Template("""
; Writes the map for `key` to `out`. A thread that finds the state busy encodes its own, so none ever waits.
define internal i32 @tensor_map(ptr %encode, ptr %state, ptr %key, ptr %out) #0 {
  %old.key = getelementptr i8, ptr %state, i64 $key
  %old.map = getelementptr i8, ptr %state, i64 $map
  %busy = atomicrmw xchg ptr %state, i32 1 acquire
  %mine = icmp eq i32 %busy, 0
  br i1 %mine, label %compare, label %make
compare:
  %order = call i32 $memcmp(ptr %key, ptr %old.key, i64 $key_bytes)
  %same = icmp eq i32 %order, 0
  br i1 %same, label %reuse, label %make
reuse:
  call void $memmove(ptr %out, ptr %old.map, i64 128)
  store atomic i32 0, ptr %state release, align 4
  ret i32 0
make:
$constants
  %address = load ptr, ptr %key
  %sizes = getelementptr i64, ptr %key, i64 1
  %strides = getelementptr i64, ptr %sizes, i64 $max_rank
  %box = getelementptr i8, ptr %state, i64 $box
  %steps = getelementptr i8, ptr %state, i64 $steps
  %status = call i32 %encode(ptr %out, i32 %dtype, i32 %rank, ptr %address, ptr %sizes, ptr %strides, ptr %box,
                             ptr %steps, i32 %interleave, i32 %swizzle, i32 %promotion, i32 %fill)
  br i1 %mine, label %made, label %done
made:
  %valid = icmp eq i32 %status, 0
  br i1 %valid, label %keep, label %release
keep:
  call void $memmove(ptr %old.key, ptr %key, i64 $key_bytes)
  call void $memmove(ptr %old.map, ptr %out, i64 128)
  br label %release
release:
  store atomic i32 0, ptr %state release, align 4
  br label %done
done:
  ret i32 %status
}
""")


def _offsets(structure: Any) -> dict[str, int]:
    return {name: getattr(structure, name).offset for name, _ in structure._fields_}


@cache
def ffi_library() -> ctypes.PyDLL:
    return ctypes.PyDLL(tvm_ffi.libinfo.find_libtvm_ffi())


@cache
def _externals() -> dict[str, str]:
    python = ("PyGILState_Ensure", "PyGILState_Release", "PyObject_CallMethod", "PyLong_AsLongLong", "Py_DecRef")
    ffi = ("TVMFFIEnvGetStream", "TVMFFIEnvGetDLPackManagedTensorAllocator")
    libraries = ((ctypes.pythonapi, python), (ffi_library(), ffi), (ctypes.CDLL(None), ("memcmp", "memmove")))
    return {name: pointer_to(library[name]) for library, names in libraries for name in names}


def maps_of(plans: Sequence[Plan]) -> list[MapArgument]:
    """In the order of a site's `maps`."""
    return [argument for plan in plans for argument in plan.arguments if isinstance(argument, MapArgument)]


class Stub:
    """The machine code of one variant. `site` is its first site, at which `entry()` starts."""

    def __init__(self, rules: Rules, plans: Sequence[Plan], grid_limits: Sequence[int], owner: object) -> None:
        self.site = Site(owner=id(owner), device=NO_DEVICE)
        first = pointer_to(ctypes.pointer(self.site))
        text = _FIXED.substitute(_offsets(Site), **_externals(), first_site=first, device_type=rules.device_type)
        text += _admit(rules, plans, grid_limits) + _launch(rules, plans)
        self._module = llvm.load_module(text + _tensor_map() if maps_of(plans) else text)
        self._module["link"]()

    def entry(self) -> tvm_ffi.Function:
        """A new function. Whoever holds it must also hold the owner."""
        # Not one of the module's own functions, whose wrapper cannot pass on a Python exception.
        return tvm_ffi.Function.__from_extern_c__(self.site.entry, keep_alive_object=self._module)


class _SiteBody(Body):
    """A body that also has the parameter `%site`."""

    def site(self, kind: str, name: str) -> str:
        return self.load(kind, "ptr %site", getattr(Site, name).offset)

    def function(self, index: int, name: str) -> str:
        offset = index * ctypes.sizeof(Function) + getattr(Function, name).offset
        return self.load("i64", self.site("ptr", "functions"), offset)

    def fact(self, kind: str, *where: int) -> int | str:
        return self.function(where[0], "resident_blocks") if kind == "resident" else super().fact(kind, *where)

    def array(self, values: Sequence[str], alignment: int = 8) -> str:
        """A pointer to these words on the stack."""
        array = self.do("ptr", f"alloca [{len(values)} x i64], align {alignment}")
        for index, value in enumerate(values):
            self.lines.append(f"  store {value}, {self.offset(array, 8 * index)}")
        return array

    def attempt(self, condition: str, call: str) -> None:
        """If the condition holds, make a call, and return its status unless that is 0."""
        after, failed = self.label(), self.label()
        self.unless(condition, after)
        status = self.do("i32", f"call i32 {call}")
        self.lines.append(f"  br {self.do('i1', f'icmp eq {status}, 0')}, label %{after}, label %{failed}")
        self.lines.append(f"{failed}:\n  ret {status}\n{after}:")


def _admit(rules: Rules, plans: Sequence[Plan], grid_limits: Sequence[int]) -> str:
    body = _SiteBody(rules.definitions)
    body.unless(body.do("i1", f"icmp eq i32 %count, {len(rules.signature.parameters)}"), "other")
    for stage in rules.stages:
        body.unless(body(every(check.holds for check in stage)), "other")
    # With no tensor to tell the device, only Python can choose the site.
    device: Formula = 2**32 if rules.first_tensor is None else leaf("device", rules.first_tensor)
    published = body.do("i64", f"load atomic i64, {body.offset('ptr %site', Site.device.offset)} acquire, align 8")
    body.unless(body.operate("eq", body(device), published), "other")
    body.unless(body.operate("eq", body(rules.call_class), body.site("i64", "call_class")), "other")
    for plan in plans:
        fits = every(holds for holds, _, _ in plan.limits(grid_limits))
        body.unless(body(some([equal(plan.runs, 0), fits])), "other")
    return f"""
define internal i32 @admit(ptr %site, ptr %args, i32 %count) #0 {{
{body}
  %code = call i32 @run(ptr %site, ptr %args)
  ret i32 %code
other:
  %passed = call i32 @pass_on(ptr %site, ptr %args, i32 %count)
  ret i32 %passed
}}
"""


def _launch(rules: Rules, plans: Sequence[Plan]) -> str:
    """Works out every value, then encodes every tensor map, and only then makes the launches."""
    body = _SiteBody(rules.definitions)
    encodings: list[tuple[str, str]] = []
    launches: list[tuple[str, str]] = []

    def words(formulas: Sequence[Formula], length: int) -> list[str]:
        return [body.word(body(formula)) for formula in (*formulas, *[0] * (length - len(formulas)))]

    for index, plan in enumerate(plans):
        runs, pointers = body.truth(body(plan.runs)), []
        for argument in plan.arguments:
            if isinstance(argument, MapArgument):
                key = body.array(words([argument.address, *argument.sizes], 1 + MAX_RANK) + words(argument.strides, 4))
                state = body.offset(body.site("ptr", "maps"), len(encodings) * ctypes.sizeof(MapState))
                pointers.append(body.do("ptr", "alloca [16 x i64], align 128"))
                encode = body.site("ptr", "encode_tensor_map")
                encodings.append((runs, f"@tensor_map({encode}, {state}, {key}, {pointers[-1]})"))
            else:  # the driver reads a narrow scalar from the low bytes of its word
                value = leaf("address", argument.position) if isinstance(argument, TensorArgument) else argument.value
                pointers.append(body.array(words([value], 1)))
        x, y, z = (body.pure("i32", f"trunc {extent} to i32") for extent in words(plan.grid, 3))
        shape = f"{x}, {y}, {z}, i32 {plan.threads}, i32 1, i32 1, i32 {plan.shared_bytes}"
        tail = f"{body.array(pointers)}{'' if plan.cooperative else ', ptr null'}"
        launch = bare(body.site("ptr", "launch_cooperative" if plan.cooperative else "launch"))
        launches.append((runs, f"{launch}({body.function(index, 'handle')}, {shape}, i64 %stream, {tail})"))
    for condition, call in encodings + launches:
        body.attempt(condition, call)
    return f"define internal i32 @launch(ptr %site, ptr %args, i64 %stream) #0 {{\n{body}\n  ret i32 0\n}}\n"


@cache
def _tensor_map() -> str:
    offsets = _offsets(MapState)
    constants = "\n".join(
        f"  %{name}.at = getelementptr i8, ptr %state, i64 {offsets[name]}\n  %{name} = load i32, ptr %{name}.at"
        for name in ("rank", "dtype", "interleave", "swizzle", "promotion", "fill")
    )
    sizes = {"key_bytes": MapState.key.size, "max_rank": MAX_RANK}
    return _TENSOR_MAP.substitute(offsets, **_externals(), **sizes, constants=constants)
