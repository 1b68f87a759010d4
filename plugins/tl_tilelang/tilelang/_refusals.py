"""Names of TileLang that can be imported, and are refused when they are used."""

from functools import cache
from typing import NoReturn

from tl_core.language.builder import fault


class _Refused(type):
    """A class, so that it also serves in annotations, in `isinstance` and as a base class."""

    path: str
    advice: str

    def __call__(cls, *arguments: object, **options: object) -> NoReturn:
        raise fault(f"{cls.path} is part of TileLang, but not of tl-core", cls.advice)

    def __getattr__(cls, name: str) -> type:
        if name.startswith("__"):
            raise AttributeError(name)
        return refusal(f"{cls.path}.{name}", cls.advice)


@cache
def refusal(path: str, advice: str) -> type:
    return _Refused(path.rpartition(".")[2], (), {"path": path, "advice": advice})
