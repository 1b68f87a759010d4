"""Digests of installed code, for cache keys."""

import functools
import hashlib
import importlib.util
import os
from collections.abc import Iterator

_LARGEST_FILE_READ = 2**20


def package_digest(package: str) -> str:
    """Of every file of a top-level package or module. Content decides, as an installer may reset all dates."""
    spec = importlib.util.find_spec(package)
    assert spec is not None, "the package is imported already"
    digest = hashlib.sha256()
    for root in spec.submodule_search_locations or [str(spec.origin)]:
        for path in _files(root):
            with open(path, "rb", buffering=0) as file:
                status = os.fstat(file.fileno())
                digest.update(os.fsencode(f"{path.removeprefix(root)}:{status.st_size}:"))
                digest.update(file.read() if status.st_size <= _LARGEST_FILE_READ else b"%d" % status.st_mtime_ns)
    return digest.hexdigest()


def _files(path: str) -> Iterator[str]:
    if os.path.isdir(path):
        for entry in sorted(os.scandir(path), key=lambda entry: entry.name):
            if entry.name != "__pycache__" and not entry.name.startswith("."):
                yield from [entry.path] if entry.is_file() else _files(entry.path)
    elif os.path.isfile(path):
        yield path


@functools.cache
def core_digest() -> str:
    return package_digest("tl_core")
