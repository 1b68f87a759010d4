"""The ways to round, by PTX's names."""

from typing import NamedTuple

from tvm.ir import Call

from tl_core.ir.dtypes import float_format

DIRECTED = ("rz", "rm", "rp")
"""Towards zero, minus infinity and plus infinity."""
ROUNDINGS = ("rn", "rna", *DIRECTED, "rs")
"""The first two are to the nearest, with ties to even and away from zero. The last is stochastic."""


class Conversion(NamedTuple):
    """The attributes of `ops.CAST`."""

    dtype: str
    """A float dtype, or "tfloat32"."""
    rounding: str
    saturate: bool
    """Whether all that lies past the range, infinities included, gives the largest finite number."""

    @staticmethod
    def of(call: Call) -> "Conversion":
        return Conversion(str(call.attrs["to"]), str(call.attrs["rounding"]), bool(call.attrs["saturate"]))

    @property
    def name(self) -> str:
        """Such as "rz", or "rz_satfinite"."""
        return self.rounding + "_satfinite" * self.saturate


def random_bits(dtype: str) -> int:
    """How many low bits of its random word a stochastic cast adds below the last place that it keeps."""
    return min(float_format("float32").fraction - float_format(dtype).fraction, 16)
