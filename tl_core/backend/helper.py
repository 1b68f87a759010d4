"""The small pieces of source that stand before a kernel."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Helper:
    """A function or type that emitted source uses. It is emitted once, and only if used.

    Each hardware instruction sits behind one. The simulator replaces a helper that names a `model` with
    that host model, and compiles all other text as it stands.
    """

    name: str
    definition: str
    model: str | None = None
    """A C++ function of the backend's host models that takes the same arguments, such as "ldmatrix<4, true>"."""
    needs: tuple["Helper", ...] = ()

    @staticmethod
    def function(
        name: str, result: str, parameters: str, body: str, model: str | None = None, needs: tuple["Helper", ...] = ()
    ) -> "Helper":
        """An inline device function. It may use the type names i8 to i64 and u8 to u64."""
        lines = "".join(f"  {line}\n" for line in body.splitlines())
        return Helper(name, f"TL_DEVICE {result} {name}({parameters}) {{\n{lines}}}", model, needs)

    def __repr__(self) -> str:
        return self.name
