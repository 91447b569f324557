"""The constants that belong to a lymph node model's weights, and lie in its folder."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    """The defaults are what a folder of format 1 means, so they never change."""

    pixel_mm: float = 1.0
    # Thinner slices are averaged to about this: a node differs from its surroundings by little
    # more than a thin slice's noise.
    slice_mm: float = 2.2
    min_peak_logit: float = -7.0
    # How much the logit of the anatomy's node class counts in a score.
    anatomy_weight: float = 0
    # The outliner sees a node at this size, within the limits below.
    pixels_across: float = 19
    finest_outline_mm: float = 0.65
    coarsest_outline_mm: float = 3.5

    def outline_pixel_mm(self, diameter_mm: float) -> float:
        pixel_mm = diameter_mm / self.pixels_across
        return min(max(pixel_mm, self.finest_outline_mm), self.coarsest_outline_mm)
