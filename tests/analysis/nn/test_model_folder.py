"""Model folders: their versions, and the formats that still open."""

import pytest

from cadnode.analysis.lymph_nodes import model as lymph_nodes
from cadnode.analysis.nodules import model as nodules

VERSIONS = {nodules: "nodules-16ed2eef", lymph_nodes: "lymph-nodes-137a3866"}


@pytest.mark.parametrize("task", VERSIONS)
def test_a_shipped_model_keeps_its_version(task):
    assert task.load_model(task.BUNDLED).version == VERSIONS[task]
