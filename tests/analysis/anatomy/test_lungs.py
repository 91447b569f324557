import numpy as np
import pytest

from cadnode.analysis.anatomy.lungs import LEFT, RIGHT, find_lungs
from cadnode.domain.volume import Volume
from cadnode.errors import NotAnalysableError
from cadnode.imaging.phantom import chest
from cadnode.training.nodules.dataset import read_dataset
from cadnode.training.nodules.evaluate import Evaluation

CHEST = chest(spacing_zyx_mm=(2.5, 2, 2))
EVERYTHING = slice(None)


def test_sides_and_pleural_reach():
    lungs = find_lungs(CHEST)
    assert not lungs.cut_off and min(lungs.volume_ml(LEFT), lungs.volume_ml(RIGHT)) > 1500
    assert [lungs.side(np.array([x, 20, 0])) for x in (80, -80, 140)] == ["left", "right", "left"]
    assert lungs.distance_mm(np.array([0, -2, 100])) > 10


@pytest.mark.parametrize(
    ("box", "where"),
    [
        ((slice(0, 70), EVERYTHING, EVERYTHING), "top"),
        ((slice(60, None), EVERYTHING, EVERYTHING), "base"),
        ((EVERYTHING, EVERYTHING, slice(45, None)), "edge"),
    ],
)
def test_partial_lungs_are_noticed(box, where):
    assert find_lungs(CHEST.part(box)).cut_off == (where,)


@pytest.mark.parametrize("filling", [30, -1000])
def test_neither_solid_tissue_nor_free_gas_is_lung(filling):
    hu = np.where((CHEST.voxels < -300) & (CHEST.voxels > -940), filling, CHEST.voxels)
    with pytest.raises(NotAnalysableError, match="No lungs"):
        find_lungs(Volume(hu, CHEST.grid))


def test_against_luna16_masks(ct_data):
    evaluation = Evaluation("cpu")
    evaluation.observe_lungs(read_dataset(ct_data))
    rows = evaluation.values["Lung mask"]
    assert all(rows.pop("mean share of nodules in reach"))
    # LUNA16's own masks of these two are faulty.
    sound = [dice for name, (dice,) in rows.items() if not name.endswith(("0006", "0007"))]
    assert len(sound) == 9 and min(sound) >= 0.97
