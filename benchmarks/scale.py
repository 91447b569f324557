"""How time and memory grow: with a long history, a long series, many findings and many studies.

python -m benchmarks.scale [history] [series] [objects] [soak]
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

import numpy as np
from sqlalchemy import insert

from benchmarks.measuring import memory_samples, resident_mb, seconds
from cadnode.domain.artefacts import Kind
from cadnode.domain.findings import Detections, Finding
from cadnode.domain.jobs import ENDED
from cadnode.domain.measure import measure
from cadnode.domain.volume import Grid, Volume
from cadnode.imaging.export import ct_images
from cadnode.imaging.phantom import chest
from cadnode.state import expiry, outbox, studies, tables
from cadnode.state.database import migrate, open_database
from cadnode.state.status import backlog
from tests.support.nodes import Node
from tests.support.programs import CADNODE, background, run, storescu, wait_for
from tests.support.scans import save


def history(folder):
    print(f"--help: {seconds(lambda: run(*CADNODE, '--help'), 3):.2f} s")
    node, known = Node(folder, tasks={}), 0
    node.config.data_dir.mkdir()
    migrate(engine := open_database(*node.config.database))

    def tick():
        (
            studies.claim(engine),
            outbox.next_parcel(engine, "folder"),
            expiry.due(engine, ENDED, time.time()),
            backlog(engine),
        )

    for count in (100, 100_000):
        past = {
            "sender": "CT",
            "priority": 0,
            "state": "delivered",
            "failures": 0,
            "forced": False,
            "on_hold": False,
            "since": 0,
            "has_files": False,
            "settled_at": 0,
            "due_at": 0,
        }
        with engine.begin() as connection:
            connection.execute(
                insert(tables.studies),
                [
                    past | {"key": str(n), "study_uid": f"1.{n}", "updated_at": n}
                    for n in range(known, count)
                ],
            )
            connection.execute(
                insert(tables.events),
                [
                    {"study_key": str(n), "at": n, "text": "Something."}
                    for n in range(known, count)
                    for _ in range(4)
                ],
            )
        known = count
        table, as_json = (
            seconds(lambda flags=flags: node.command("status", *flags), 3)
            for flags in ((), ("--json",))
        )
        print(
            f"{count} past studies: status {table:.2f} s, as JSON {as_json:.2f} s, "
            f"a tick's queries {1000 * seconds(tick, 20):.1f} ms"
        )


def series(folder):
    scan = chest(spacing_zyx_mm=(1, 0.664, 0.664))
    for repeats in (1, 10):
        grid = Grid.of(
            (300 * repeats, *scan.grid.shape[1:]),
            scan.grid.steps_lps / (repeats, 1, 1),
            scan.grid.affine[:3, 3],
        )
        save(ct_images(Volume(scan.voxels.repeat(repeats, axis=0), grid)), folder / str(repeats))
        with (
            background(
                *CADNODE, "analyze", folder / str(repeats), "--out", folder / "out"
            ) as process,
            memory_samples(process.pid) as samples,
        ):
            took = seconds(process.wait)
        print(
            f"analyze, from a cold start, {grid.shape[0]} slices of 512 x 512: {took:.1f} s, "
            f"{max(samples):.0f} MB"
        )


def objects(folder):
    from cadnode.analysis.nodules.task import SPEC
    from cadnode.imaging.pixels import decode
    from cadnode.pipeline.report import Report, SeriesResult, TaskReport
    from cadnode.results.objects import build_objects
    from cadnode.training.common.series import read_stack

    stack = read_stack(save(ct_images(chest(spacing_zyx_mm=(1, 0.664, 0.664))), folder))
    ct, findings = decode(stack), []
    for n in range(10):
        centre = np.array([80.0 * (-1) ** n, 20, 15 * n - 70])
        grid = ct.grid.part(ct.grid.box_around(centre + np.array([[-12], [12]])))
        mask = Volume(np.linalg.norm(grid.points_lps() - centre, axis=-1) < 11 - 0.8 * n, grid)
        findings.append(Finding(0.9, mask, measure(mask, ct), "left"))
    report = Report(
        (TaskReport(SPEC, (SeriesResult(Detections("none", tuple(findings)), ct, stack),)),)
    )
    print(
        "Every kind of object for 10 findings: "
        f"{seconds(lambda: build_objects(report, get_args(Kind), 9000), 3):.2f} s"
    )


def soak(folder):
    scan = chest(spacing_zyx_mm=(3, 2, 2))
    slab = scan.part((slice(58, 68), slice(30, 140), slice(85, 170)))
    node = Node(
        folder,
        tasks={"lymph-nodes": {"enabled": False}},
        retention={"keep_days": 0},
        destinations=[{"name": "files", "folder": "out", "objects": ["sr", "seg"]}],
    )
    with node.process() as process:
        for batch in range(8):
            for _ in range(25):
                save(ct_images(slab), folder / str(batch))
            storescu(node.port, folder / str(batch))
            wait_for(lambda: all(study["state"] == "delivered" for study in node.studies()), 600, 1)
            found = sum(
                study["tasks"]["nodules"]["outcome"] == "findings" for study in node.studies()
            )
            print(
                f"After {25 * (batch + 1)} studies ({found} with findings): "
                f"{resident_mb(process.pid):.0f} MB",
                flush=True,
            )


for benchmark in (history, series, objects, soak):
    if benchmark.__name__ in sys.argv[1:] or not sys.argv[1:]:
        with TemporaryDirectory() as scratch:
            benchmark(Path(scratch))
