"""TileLang's settings, and the check that upstream TileLang is not installed in the same folder.

Either package, installed over the other, replaces `tilelang/__init__.py`. Both of those import `tilelang.env` first,
and Python takes this folder before upstream's `env.py`. So the check runs whichever came last.
"""

from pathlib import Path
from typing import Any

_PACKAGE = Path(__file__).parent.parent

if (_PACKAGE / "env.py").exists():
    raise ImportError(
        f"{_PACKAGE} holds both upstream TileLang and tl-core's package of the same name, which cannot be mixed. "
        f"Delete that folder and the tilelang-*.dist-info folders beside it, and install just one of the two."
    )

from tl_core.runtime import cache  # noqa: E402
from tl_core.runtime.cache import disable_cache, enable_cache, is_cache_enabled  # noqa: E402


class Environment:
    """The settings that mean something here."""

    disable_cache, enable_cache = staticmethod(disable_cache), staticmethod(enable_cache)
    is_cache_enabled = staticmethod(is_cache_enabled)

    @property
    def TILELANG_CACHE_DIR(self) -> str:
        return str(cache.folder())

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"tilelang.env.{name} cannot be set. tl-core reads TL_CACHE_DIR and TL_TARGET instead.")


env = Environment()


def __getattr__(name: str) -> Any:
    return getattr(env, name)
