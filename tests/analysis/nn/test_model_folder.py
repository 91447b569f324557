"""Model folders: their versions, and the formats that still open."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from cadnode.analysis.lymph_nodes import model as lymph_nodes
from cadnode.analysis.nn.model_folder import CARD, WEIGHTS
from cadnode.analysis.nodules import model as nodules
from cadnode.analysis.task import Options, get_task
from cadnode.errors import CadnodeError
from cadnode.imaging.phantom import NODES, NODULES, chest

VERSIONS = {nodules: "nodules-16ed2eef", lymph_nodes: "lymph-nodes-137a3866"}
# The cards as release 0.1.0 shipped them.
FORMAT_1 = Path(__file__).with_name("format_1")


def only_finding(task, folder, centre_lps):
    scan = chest(spacing_zyx_mm=(2.5, 1.1, 1.1))
    scan = scan.part(scan.grid.box_around(centre_lps + np.array([[-30], [24]])))
    detections = get_task(task).load(Options(folder, "cpu")).analyse(scan, None)
    (finding,) = detections.findings
    return detections.model_version, finding


def with_settings(folder, **settings):
    shutil.copytree(nodules.BUNDLED, folder, dirs_exist_ok=True)
    card = json.loads((folder / CARD).read_text())
    (folder / CARD).write_text(json.dumps(card | {"settings": card["settings"] | settings}))
    return folder


@pytest.mark.parametrize("task", VERSIONS)
def test_a_shipped_model_keeps_its_version(task):
    assert task.load_model(task.BUNDLED).version == VERSIONS[task]


@pytest.mark.parametrize(
    ("model", "centre_lps", "score", "volume_mm3"),
    [(nodules, NODULES[0][0], 0.999977, 1648.6), (lymph_nodes, NODES[0][0], 0.965520, 3409.2)],
)
def test_a_format_1_folder_gives_what_its_release_gave(
    tmp_path, model, centre_lps, score, volume_mm3
):
    shutil.copy(model.BUNDLED / WEIGHTS, tmp_path)
    shutil.copy(FORMAT_1 / f"{model.SPEC.task}.json", tmp_path / CARD)
    version, finding = only_finding(model.SPEC.task, tmp_path, centre_lps)
    assert version == VERSIONS[model] and finding.score == pytest.approx(score, abs=1e-4)
    assert finding.measurements.volume_mm3 == pytest.approx(volume_mm3, rel=0.005)


def test_a_folders_own_settings_are_used_and_change_its_version(tmp_path):
    folder = with_settings(tmp_path, outline_offset=-2)
    version, finding = only_finding("nodules", folder, NODULES[0][0])
    assert version != VERSIONS[nodules] and finding.measurements.volume_mm3 < 1550


@pytest.mark.parametrize("setting", [{"outline_offset": "0.4"}, {"outline_ofset": 0.4}])
def test_a_wrong_setting_is_named(tmp_path, setting):
    with pytest.raises(CadnodeError, match=next(iter(setting))):
        nodules.load_model(with_settings(tmp_path, **setting))


def test_an_empty_folder_or_another_tasks_is_refused(tmp_path):
    with pytest.raises(CadnodeError, match=r"not a lymph node model.* it is a nodules model"):
        lymph_nodes.load_model(nodules.BUNDLED)
    for folder in (lymph_nodes.BUNDLED, tmp_path):
        with pytest.raises(CadnodeError, match="is not a nodule model"):
            nodules.load_model(folder)
