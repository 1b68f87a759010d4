"""Calls of kernels that run in this process."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tl_core.backend.backend import HostBackend, HostLaunch, TensorMap
from tl_core.ir.dtypes import stored_as
from tl_core.pipeline import Variant
from tl_core.runtime.archive import Build
from tl_core.runtime.arguments import Call
from tl_core.runtime.frameworks import WRITE_MARKERS, untraced
from tl_core.runtime.launcher import Launcher
from tl_core.runtime.plan import Argument, ScalarArgument, TensorArgument, arguments_of
from tl_core.runtime.scalars import from_bits
from tl_core.runtime.variants import Variants


class HostLauncher(Launcher):
    backend: HostBackend

    def __init__(self, backend: HostBackend, variants: Variants) -> None:
        super().__init__(backend, variants)
        self.usual = variants.serving(self.rules.usual)
        self._loaded: dict[Variant, Callable[[HostLaunch], None]] = {}

    @untraced
    def launch(self, *values: object) -> None:
        call = self.rules.admit(values)
        build = self.variants.serving(self.rules.variant(call(self.rules.call_class)))
        blocks = self.backend.resident_blocks
        self.check_limits(call, build, [blocks + -blocks % plan.cluster for plan in build.plans])
        if build.variant not in self._loaded:
            self._loaded[build.variant] = self.backend.load(build.binary)
        for position in self.rules.signature.mutated:
            WRITE_MARKERS[type(values[position])]((values[position],))
        for index, plan in enumerate(build.plans):
            if call(plan.runs):
                self._loaded[build.variant](self._host_launch(call, build, index))

    def _host_launch(self, call: Call, build: Build, index: int) -> HostLaunch:
        plan, func = build.plans[index], build.functions[index] if build.functions else None
        meanings = {} if func is None else arguments_of(func, index, self.rules.signature)
        values = {var: self._value(call, meaning) for var, meaning in meanings.items()}
        arguments = tuple(self._value(call, argument) for argument in plan.arguments)
        x, y, z = map(call, plan.grid)
        settings = plan.threads, plan.cluster, plan.cooperative, plan.shared_bytes
        return HostLaunch(index, (x, y, z), *settings, arguments, func, values)

    def _value(self, call: Call, argument: Argument) -> Any:
        if isinstance(argument, TensorArgument):
            dtype = stored_as(self.rules.signature.parameters[argument.position].dtype)
            tensor = call.arguments[argument.position]
            return np.empty(0, dtype) if tensor is None else tensor.view(dtype)
        if isinstance(argument, ScalarArgument):
            return from_bits(call(argument.value), argument.dtype)
        sizes, strides = tuple(map(call, argument.sizes)), tuple(map(call, argument.strides))
        return TensorMap(call(argument.address), argument.dtype, sizes, strides, argument.box, argument.swizzle)
