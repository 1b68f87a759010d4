"""Records what a trace depends on, so that a later call can tell cheaply whether it would come out the same.

A profile hook sees each function that runs on the user's behalf, and each native function that those call. `Reach`
finds the state that this code can have read. If any of it cannot be watched, as with a file, a clock or a random
number, the recording vouches for nothing: every call traces again, and compiles only if the program differs.
"""

import contextlib
import importlib
import os
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import cache
from types import CodeType, FrameType, FunctionType
from typing import Any

from tl_core.jitting import fixed, guards
from tl_core.jitting.reach import Reach, Unknown, native_name, require_pure
from tl_core.language.names import Names

_ENVIRONMENT = {id(each.__code__) for each in vars(type(os.environ)).values() if isinstance(each, FunctionType)}
_IMPORT = vars(importlib)["_bootstrap"]._find_and_load.__code__
_TENSOR_METHODS = fixed.TENSOR_METADATA | fixed.TENSOR_CONVERSIONS
"""They are left to `used_tensors`, which knows whether the trace made the tensor itself."""
_NESTED = "it calls another jit function"

Hook = Callable[[FrameType, str, Any], None]

_current: ContextVar["Recording | None"] = ContextVar("recording", default=None)


class Recording:
    """Of all the `recorded` blocks that run while it is `collecting`."""

    def __init__(self, unknown: str | None = None) -> None:
        self.unknown = unknown
        """Why it vouches for nothing."""
        self._reach, self._is_hooked = Reach(), False
        self._followed: dict[int, CodeType] = {}
        """The code that runs on the user's behalf, by id: hashing code is slow."""
        self._settled: dict[int, CodeType] = {}
        """The code whose further calls tell nothing new."""

    @contextlib.contextmanager
    def collecting(self) -> Iterator[None]:
        if (outer := _current.get()) and outer._is_hooked:
            outer.unknown = outer.unknown or _NESTED
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def test(self) -> Callable[[], bool]:
        """A function that says whether all that was read is still as it was."""
        found = self._attempt(self._reach.guards)
        return bool if self.unknown else guards.conjunction(found)

    def _attempt(self, step: Callable[..., object], *arguments: object) -> Any:
        """Looking at the user's objects may raise anything, and must not stop the trace."""
        try:
            return None if self.unknown else step(*arguments)
        except Exception as error:
            self.unknown = str(error) if isinstance(error, Unknown) else repr(error)
            return None

    @contextlib.contextmanager
    def _hooked(self) -> Iterator[None]:
        previous, torch = sys.getprofile(), sys.modules.get("torch")
        with _tensor_watch(torch)(self) if torch else contextlib.nullcontext():
            self._is_hooked = True
            sys.setprofile(hook := self._hook())
            try:
                yield
            finally:
                if sys.getprofile() is not hook:
                    self.unknown = self.unknown or "its profile hook was taken away"
                sys.setprofile(previous if callable(previous) else None)
                self._is_hooked = False
                if hasattr(previous, "enable"):  # cProfile, before Python 3.12
                    previous.enable()  # type: ignore[union-attr]

    def _hook(self) -> Hook:
        """It is called tens of thousands of times in a trace, nearly always for the compiler's own code."""
        followed, settled = self._followed, self._settled

        def hook(frame: FrameType, event: str, argument: object) -> None:
            if event == "call":
                if id(frame.f_code) not in settled:
                    self._attempt(self._call, frame)
            elif event == "c_call" and id(frame.f_code) in followed:
                self._attempt(self._native_call, frame, argument)

        return hook

    def _skip(self, last_frame: FrameType, *last_events: str) -> None:
        """Look away until a call ends. What it returns to the user is reached."""
        resumed = sys.getprofile()

        def hook(frame: FrameType, event: str, result: object) -> None:
            if frame is last_frame and event in last_events:
                sys.setprofile(resumed)
                if event == "return" and self._is_for_user(frame.f_back):
                    self._attempt(self._reach.add, result)
                    self._attempt(self._reach.read_imports)

        sys.setprofile(hook)

    def _is_for_user(self, frame: FrameType | None) -> bool:
        while frame and frame.f_globals.get("__name__") == "importlib._bootstrap":
            frame = frame.f_back
        return frame is not None and id(frame.f_code) in self._followed

    def _call(self, frame: FrameType) -> None:
        code, namespace, reach = frame.f_code, frame.f_globals, self._reach
        module = namespace.get("__name__")
        if code is Names.outer.__code__:
            self._outer_name(frame.f_locals["self"], frame.f_locals["name"])
        elif id(code) in _ENVIRONMENT:
            reach.read_environment(frame.f_locals["self"], frame.f_locals.get("key"))
            self._skip(frame, "return")
        elif code is _IMPORT or fixed.is_under(module, fixed.OUTPUT_MODULES):
            self._skip(frame, "return")
        elif module == "torch.cuda" and code.co_name in fixed.DEVICE_FACTS:
            self._skip(frame, "return")
            if code.co_name not in ("is_available", "device_count") and namespace["device_count"]() > 1:
                reach.ask_again(namespace["current_device"])
        elif code.co_filename == guards.FILE:
            raise Unknown(_NESTED)
        elif fixed.is_fixed(module):
            if code.co_name == "__getattr__" and code.co_argcount == 1:  # a module's may give a plugin's function
                self._skip(frame, "return")
            else:
                self._settled[id(code)] = code
        elif isinstance(namespace, Names):
            reach.enter_function(namespace.function.__code__)
            reach.enter_code(code, namespace.function.__globals__, is_traced=True)
            self._followed[id(code)] = self._settled[id(code)] = code
        elif reach.knows(code) or (frame.f_back and id(frame.f_back.f_code) in self._followed):
            reach.enter_function(code)
            reach.enter_code(code, namespace, is_traced=False)
            self._followed[id(code)] = self._settled[id(code)] = code

    def _outer_name(self, names: Names, name: str) -> None:
        function = names.function
        if not (name in function.__code__.co_freevars or "." in name or fixed.is_fixed(function.__module__)):
            if name in names.enclosing:
                self._reach.add(names.enclosing[name])
            else:
                self._reach.read_global(function.__globals__, name)
                self._reach.add()

    def _native_call(self, frame: FrameType, function: Any) -> None:
        name = native_name(function)
        if function is print:  # the stream may be written in Python
            self._skip(frame, "c_return", "c_exception")
        elif name in fixed.GETTERS:
            self._reach.ask_again(function)
        elif name in fixed.TENSOR_MAKERS:
            self._reach.ask_again(sys.modules["torch"].get_default_dtype)
        elif not (name.startswith("torch._C.") and function.__name__ in _TENSOR_METHODS):
            require_pure(function)

    def used_tensors(self, function: Any, arguments: object) -> None:
        name = getattr(function.__self__, "__name__", "") if function.__name__ == "__get__" else function.__name__
        if name not in fixed.TENSOR_METADATA and self._has_outer_tensor(arguments):
            self.unknown = self.unknown or f"it reads a tensor through {name}"

    def _has_outer_tensor(self, value: Any) -> bool:
        is_nested = type(value) in (tuple, list)
        return any(map(self._has_outer_tensor, value)) if is_nested else id(value) in self._reach.tensors


@cache
def _tensor_watch(torch: Any) -> Any:
    """No hook sees `float(tensor)` or `tensor > 0`, but PyTorch tells a mode of each."""

    class TensorWatch(torch.overrides.TorchFunctionMode):
        def __init__(self, recording: Recording) -> None:
            super().__init__()
            self.recording = recording

        def __torch_function__(self, function: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
            self.recording.used_tensors(function, [args, list((kwargs or {}).values())])
            return function(*args, **kwargs or {})

    return TensorWatch


@contextlib.contextmanager
def recorded(*roots: object) -> Iterator[None]:
    """Around code that makes a program from `roots`: the user's function and its arguments."""
    recording = _current.get()
    if recording is None or recording.unknown or recording._is_hooked:
        yield
        return
    recording._attempt(recording._reach.add, *roots)
    with recording._hooked():
        yield
