"""Looking inside the pipeline: the IR after each pass, and the layouts that were chosen."""

from tl_core.trace.layouts import Tile, tiles
from tl_core.trace.passes import diff, lower_for, report, steps

__all__ = ["Tile", "diff", "lower_for", "report", "steps", "tiles"]
