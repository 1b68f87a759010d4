"""Runs thread code, written directly as IR, through a backend and none of the passes."""

import ctypes

import numpy as np
import pytest
from tvm import ir, tirx

from tl_core import targets
from tl_core.backend.backend import HostBackend, HostLaunch
from tl_core.ir import nodes
from tl_core.ir.dtypes import dtype_of, itemsize
from tl_core.ir.launch import Launch, kernel_parameters
from tl_core.pipeline import Context


class ThreadCode:
    """One block. `tensor` wraps an array, `add` appends statements, and `run` updates the arrays in place."""

    def __init__(self, target, threads=32):
        self.backend = targets.resolve(target)
        self.context = Context(self.backend.target)
        self.thread, self.threads = ir.Var("tx", "int32"), threads
        self.arrays, self.body, self.shared_bytes = {}, [], 0

    def tensor(self, array, name="x"):
        buffer = nodes.buffer(name, [array.size], array.dtype.name, nodes.Scope.GLOBAL)
        self.arrays[buffer] = array
        return buffer

    def shared(self, size, dtype, name="tile"):
        buffer = nodes.buffer(name, [size], dtype, nodes.Scope.SHARED)
        self.add(tirx.AllocBuffer(buffer, annotations={"offset": self.shared_bytes}))
        self.shared_bytes += -(-size * itemsize(dtype) // 16) * 16
        return buffer

    def add(self, *statements):
        self.body += statements

    def bind(self, value, name="value"):
        self.add(tirx.Bind(var := ir.Var(name, dtype_of(value)), value))
        return var

    @staticmethod
    def at(start, lanes):
        return tirx.Ramp(nodes.expr(start), nodes.expr(1), lanes) if lanes > 1 else nodes.expr(start)

    def map(self, formula, inputs, lanes=1):
        """An array that will hold `formula` of the inputs, worked out `lanes` elements at a time."""
        step, size = ir.Var("step", "int32"), inputs[0].size
        assert size % (self.threads * lanes) == 0
        index = self.at((step * self.threads + self.thread) * lanes, lanes)
        value = formula(*[nodes.load(self.tensor(array), [index]) for array in inputs])
        result = np.zeros(size, dtype_of(value).removesuffix(f"x{lanes}"))
        store = nodes.store(self.tensor(result, "y"), [index], value)
        self.add(nodes.loop(step, size // (self.threads * lanes), store, rolled=True))
        return result

    def function(self, *passes, **settings):
        settings["shared_bytes"] = self.shared_bytes
        body = nodes.sequence(self.body)
        launch = Launch((ir.Var("bx", "int32"),), (nodes.expr(1),), self.thread, self.threads, body, (), settings)
        func = launch.into(tirx.PrimFunc(list(self.arrays), nodes.sequence([])))
        for step in passes:
            func = step.run(func, self.context)
        return func

    def build(self, *passes, options=None, **settings):
        return self.backend.build([self.function(*passes, **settings)], options or {})

    def run(self, *passes, options=None, **settings):
        func = self.function(*passes, **settings)
        binary = self.backend.build([func], options or {})
        arrays = tuple(self.arrays[buffer] for buffer in kernel_parameters(func))
        if isinstance(self.backend, HostBackend):
            self.backend.load(binary)(HostLaunch(0, (1, 1, 1), self.threads, 1, False, self.shared_bytes, arrays))
        else:
            self._run_on_device(binary, arrays)
        return binary

    def _run_on_device(self, binary, arrays):
        driver, pointer = self.backend.driver(), ctypes.c_void_p
        entries = driver.entry_points()
        assert ctypes.CFUNCTYPE(ctypes.c_int, pointer)(entries.set_context)(driver.context(0)) == 0
        module = driver.load(binary, 0)
        addresses = [pointer(driver.allocate(array.nbytes)) for array in arrays]
        for address, array in zip(addresses, arrays):
            driver.copy(address.value, array.ctypes.data, array.nbytes)
        launch = ctypes.CFUNCTYPE(ctypes.c_int, pointer, *[ctypes.c_uint] * 7, pointer, pointer, pointer)(
            entries.launch
        )
        arguments = (pointer * len(arrays))(*map(ctypes.addressof, addresses))
        function = driver.function(module, binary.names[0], self.shared_bytes)
        assert launch(function, 1, 1, 1, self.threads, 1, 1, self.shared_bytes, None, arguments, None) == 0
        driver.synchronize()
        for address, array in zip(addresses, arrays):
            driver.copy(array.ctypes.data, address.value, array.nbytes)
            driver.free(address.value)
        driver.unload(module)


@pytest.fixture
def thread_code():
    return ThreadCode


@pytest.fixture
def code(target):
    if target == "cpu":
        pytest.skip("cpu runs tile IR, not thread code")
    return ThreadCode(target)
