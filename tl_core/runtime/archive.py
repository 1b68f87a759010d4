"""The one file format for cache entries and exported kernels. Reading a file runs none of it.

    magic | SHA-256 of the rest | version (4 bytes) | length of the JSON (8 bytes) | deflated JSON and blobs

In the JSON, a record is an object with a "record" name, a formula is {"formula": [...]}, and bytes are
{"blob": [start, length]}. A change that an older release could misread needs a new `VERSION`, and every
earlier version must stay readable. tests/runtime keeps a sample of each.
"""

import dataclasses
import hashlib
import json
import struct
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tvm.tirx import PrimFunc

from tl_core.backend.backend import Binary
from tl_core.pipeline.variant import Variant
from tl_core.runtime.formula import Term, from_json
from tl_core.runtime.plan import MapArgument, Plan, ScalarArgument, TensorArgument
from tl_core.runtime.signature import Parameter, Signature

VERSION = 1
_MAGIC = b"tl-core\0"
_HEADER = struct.Struct("<IQ")
_DIGEST_BYTES = 32


@dataclass(frozen=True)
class Build:
    """All that running one variant takes."""

    variant: Variant
    plans: tuple[Plan, ...]
    binary: Binary
    functions: tuple[PrimFunc, ...] = dataclasses.field(default=(), compare=False)
    """Only for a backend whose binaries are not stored."""


_RECORDS = {
    kind.__name__: kind
    for kind in (Binary, Build, MapArgument, Parameter, Plan, ScalarArgument, Signature, TensorArgument, Variant)
}


class DamagedFile(ValueError):
    """A file that is not an archive, or not all of one."""


def dumps(content: object, compression: int = 0) -> bytes:
    blobs = bytearray()

    def encode(value: object) -> Any:
        if isinstance(value, Term):
            return {"formula": value}
        if isinstance(value, tuple | list):
            return [encode(item) for item in value]
        if isinstance(value, frozenset):
            return {"set": sorted(value)}
        if isinstance(value, bytes):
            blobs.extend(value)
            return {"blob": [len(blobs) - len(value), len(value)]}
        if isinstance(value, Mapping):
            return {"mapping": {key: encode(item) for key, item in value.items()}}
        if dataclasses.is_dataclass(value):
            stored = [field.name for field in dataclasses.fields(value) if field.compare]
            return {"record": type(value).__name__, **{name: encode(getattr(value, name)) for name in stored}}
        return value

    text = json.dumps(encode(content), separators=(",", ":")).encode()
    rest = _HEADER.pack(VERSION, len(text)) + zlib.compress(text + blobs, compression)
    return _MAGIC + hashlib.sha256(rest).digest() + rest


def loads(data: bytes) -> Any:
    if not data.startswith(_MAGIC):
        raise DamagedFile("it is not a file of tl-core")
    digest, rest = data[len(_MAGIC) :][:_DIGEST_BYTES], data[len(_MAGIC) + _DIGEST_BYTES :]
    if len(rest) < _HEADER.size or hashlib.sha256(rest).digest() != digest:
        raise DamagedFile("it was cut short or altered")
    version, length = _HEADER.unpack_from(rest)
    if version > VERSION:
        raise DamagedFile(f"it has format {version}, and this release of tl-core reads up to {VERSION}")
    try:
        return _decoded(zlib.decompress(rest[_HEADER.size :]), length)
    except (zlib.error, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise DamagedFile(f"its content is not in format {version}") from error


def _decoded(body: bytes, length: int) -> Any:
    def decode(value: object) -> Any:
        if isinstance(value, list):
            return tuple(map(decode, value))
        if not isinstance(value, dict):
            return value
        if "record" in value:
            return _RECORDS[value.pop("record")](**{name: decode(item) for name, item in value.items()})
        ((kind, item),) = value.items()
        if kind == "blob":
            return body[length + item[0] : length + item[0] + item[1]]
        if kind == "mapping":
            return {key: decode(inner) for key, inner in item.items()}
        return frozenset(item) if kind == "set" else from_json(item)

    return decode(json.loads(body[:length]))
