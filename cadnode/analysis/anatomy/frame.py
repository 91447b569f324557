"""Places within one lung, as the lobe network is told them."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from cadnode.analysis.anatomy.lungs import LEFT, RIGHT
from cadnode.domain.volume import Floats, Volume


@dataclass(frozen=True, eq=False)
class LungFrame:
    """A box as wide and deep as one lung and as tall as both. It may reach past the images."""

    low_lps: Floats
    high_lps: Floats
    left: bool

    def height(self, z_mm: Floats) -> Floats:
        """0 at the lungs' base and 1 at their apex."""
        return np.asarray((z_mm - self.low_lps[2]) / (self.high_lps[2] - self.low_lps[2]))

    def place(self, points_lps: Floats) -> Floats:
        """Inward, backward and upward from -1 to 1 across the box, then the side's sign."""
        scaled = 2 * (points_lps - self.low_lps) / (self.high_lps - self.low_lps) - 1
        sign = -1 if self.left else 1
        side = np.full((*scaled.shape[:-1], 1), sign)
        return np.concatenate([scaled * [sign, 1, 1], side], -1).astype(np.float32)


def frames_of(
    sides: Volume, base_and_apex_mm: tuple[float, float] | None = None
) -> dict[int, LungFrame]:
    """The frame of each lung in a map of LEFT and RIGHT. By default they are taken as whole."""
    boxes = ndimage.find_objects(sides.voxels, max(LEFT, RIGHT))
    corners = {side: sides.grid.part(box).corners_lps for side, box in enumerate(boxes, 1) if box}
    if not corners:
        return {}
    heights_mm = np.concatenate(list(corners.values()))[:, 2]
    base_mm, apex_mm = base_and_apex_mm or (heights_mm.min(), heights_mm.max())
    return {
        side: LungFrame(
            np.append(points.min(axis=0)[:2], base_mm),
            np.append(points.max(axis=0)[:2], apex_mm),
            side == LEFT,
        )
        for side, points in corners.items()
    }
