import shutil
import threading
from types import SimpleNamespace

import pytest

from cadnode.config import Config, Sender
from cadnode.domain.jobs import Conclusion
from cadnode.network.incoming import Incoming
from cadnode.node.housekeeping import clean_up
from cadnode.node.intake import Intake
from cadnode.node.metrics import Metrics
from cadnode.state import results, studies
from cadnode.state.database import migrate, open_database
from cadnode.state.spool import Spool
from tests.support.scans import series

CLOSED, OPEN = threading.Thread(), threading.current_thread()


class Clock:
    now = 0

    def __call__(self):
        return self.now


@pytest.fixture
def intake(tmp_path):
    with Spool(tmp_path).owned():
        migrate(engine := open_database(tmp_path, None))
        yield Intake(Config(data_dir=tmp_path), engine, Metrics(), Clock())


def receive(intake, image, association=CLOSED):
    intake.receive(
        Incoming(image, (b"a", b"b", b"c"), "CADNODE"), Sender(ae_title="CT1"), association
    )


def settles_at(intake, seconds):
    intake.clock.now = seconds
    return intake.settle()


def test_every_image_restarts_the_quiet_time(intake):
    first, second, *_ = series()
    receive(intake, first)
    assert not settles_at(intake, 29)
    receive(intake, second)
    assert [settles_at(intake, seconds) for seconds in (58, 59, 60)] == [False, True, False]


def test_an_association_that_never_closes_holds_only_for_a_time(intake):
    receive(intake, series()[0], OPEN)
    assert [settles_at(intake, seconds) for seconds in (89, 90)] == [False, True]


def test_a_nearly_full_disk_gives_up_delivered_studies_only(intake, monkeypatch):
    for _ in range(2):
        receive(intake, series()[0])
    settles_at(intake, 30)
    done, busy = studies.claim(intake.engine).key, studies.claim(intake.engine).key
    results.finish(intake.engine, done, Conclusion(), ())
    clean_up(intake.config, intake.engine, intake)
    assert intake.spool.files(done)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1.5e9, total=1e12))
    clean_up(intake.config, intake.engine, intake)
    assert not intake.spool.files(done) and intake.spool.files(busy)
