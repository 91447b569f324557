import re
from pathlib import Path

from pydicom import uid

from cadnode.config import Listener
from cadnode.domain import limits
from cadnode.imaging.frames import CT_CLASSES
from cadnode.network import listener, query, syntaxes, transport
from cadnode.results.objects import TITLES, build_objects
from tests.support.programs import ENVIRONMENT_BIN, run, tool
from tests.support.scans import report_on, series

ROOT = Path(__file__).parents[2]


def test_systemd_accepts_the_unit_and_finds_it_hardened(tmp_path):
    unit = tmp_path / "cadnode.service"
    unit.write_text(
        (ROOT / "deploy/cadnode.service")
        .read_text()
        .replace("/opt/cadnode/bin", str(ENVIRONMENT_BIN))
    )
    assert "cadnode.service" not in run(tool("systemd-analyze"), "verify", unit).stderr
    # An exposure of at most 2 in 10.
    run(tool("systemd-analyze"), "security", "--offline=true", "--threshold=20", unit)


def test_the_drop_in_for_a_gpu_is_valid(tmp_path):
    parts = (
        (ROOT / "deploy" / name).read_text() for name in ("cadnode.service", "cadnode-cuda.conf")
    )
    text = "".join(parts).replace("/opt/cadnode/bin", str(ENVIRONMENT_BIN))
    (unit := tmp_path / "cadnode.service").write_text(text)
    assert "cadnode.service" not in run(tool("systemd-analyze"), "verify", unit).stderr


def test_the_conformance_statement_is_in_step_with_the_code(tmp_path):
    statement = (ROOT / "docs/conformance.md").read_text()
    made = {
        each.label.reference.class_uid
        for each in build_objects(report_on(series(), tmp_path), TITLES, 1)
    }
    used = {
        *made,
        *CT_CLASSES,
        *syntaxes.LOSSLESS,
        *syntaxes.MAYBE_LOSSY,
        syntaxes.VERIFICATION,
        query.FIND,
        query.MOVE,
        query.GET,
    }
    listed = re.findall(r"^\| (.+?) \| (1\.2\.840[\d.]+) \|", statement, re.MULTILINE)
    assert {each for _, each in listed} == used
    assert all(uid.UID(each).name.startswith(name) for name, each in listed)
    for fact in (
        *(
            f"0x{status:04X}"
            for status in (listener.SUCCESS, listener.OUT_OF_RESOURCES, listener.CANNOT_UNDERSTAND)
        ),
        *(
            f"| {number:,} "
            for number in (
                limits.MAX_IMAGES,
                limits.MAX_SIDE,
                limits.MAX_VOXELS,
                Listener().max_associations,
            )
        ),
        *(
            f"| {size // 2**20:,} MiB "
            for size in (
                transport.OFFERED_PDU_BYTES,
                transport.MAX_PDU_BYTES,
                transport.MAX_OBJECT_BYTES,
            )
        ),
    ):
        assert fact in statement
