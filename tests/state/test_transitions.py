"""The same transitions on SQLite and on PostgreSQL."""

import time

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import func, select, text

from cadnode.domain.jobs import ENDED, DicomObject, Reference, Result
from cadnode.errors import CadnodeError
from cadnode.state import expiry, outbox, studies, tables
from cadnode.state.database import is_set_up, migrate, open_database
from cadnode.state.spool import Spool
from cadnode.state.status import backlog, list_studies
from tests.support.nodes import in_threads

SR = DicomObject("sr", "9001-sr-1.dcm", Reference("1.1", "1.2", "1.3"), b"report")
SEG = DicomObject("seg", "9004-seg-1.dcm", Reference("1.4", "1.5", "1.6"), b"outlines")
ROUTES = {"pacs": ("sr", "seg"), "files": ("sr",)}
PATIENT, HOPELESS = outbox.BackOff(100, 1000, 3600), outbox.BackOff(1, 1, 0)


@pytest.fixture(params=["sqlite", "postgresql"])
def engine(request, tmp_path):
    engine = open_database(
        tmp_path, request.getfixturevalue("postgres_url") if request.param == "postgresql" else None
    )
    assert not is_set_up(engine)
    migrate(engine)
    yield engine
    engine.dispose()


def queue(engine, key, priority=0):
    studies.arrive(engine, key, f"1.{key}", "CT1", priority)
    studies.settle(engine, key, 1)


def finish(engine, key):
    return outbox.finish(
        engine,
        key,
        "Done.",
        Result(key, "print", "images", 0, {}, (SR.reference,)),
        [SEG, SR],
        ROUTES,
    )


def analysed(engine, key, priority=0):
    queue(engine, key, priority)
    assert finish(engine, studies.claim(engine).key)


def send(engine, destination):
    parcel = outbox.next_parcel(engine, destination)
    for delivery in parcel.objects:
        outbox.sent(engine, delivery)
    return list(parcel.objects.values())


def state(engine, key):
    return list_studies(engine, 1, f"1.{key}")[0]["state"]


def stored_objects(engine):
    with engine.connect() as connection:
        return connection.scalar(select(func.count()).select_from(tables.objects))


def test_migrations_make_the_declared_schema(engine):
    with engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []
    assert is_set_up(engine)


def test_a_newer_database_is_left_alone(engine):
    with engine.begin() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(CadnodeError, match="newer cadnode"):
        migrate(engine)


def test_an_object_is_kept_until_every_destination_has_it(engine):
    analysed(engine, "a")
    assert send(engine, "pacs") == [SEG, SR]
    assert (state(engine, "a"), stored_objects(engine)) == ("delivering", 1)
    assert send(engine, "files") == [SR]
    assert (state(engine, "a"), stored_objects(engine)) == ("delivered", 0)


def test_destinations_that_finish_together_end_the_study(engine):
    for key in "abcdef":
        analysed(engine, key)
        in_threads(lambda name: send(engine, name), ROUTES)
        assert state(engine, key) == "delivered"


def test_a_backlog_never_holds_up_a_more_urgent_sender(engine):
    for key, priority in (("bulk1", -5), ("bulk2", -5), ("today", 0)):
        queue(engine, key, priority)
    assert [studies.claim(engine).key for _ in range(3)] == ["today", "bulk1", "bulk2"]
    assert all(finish(engine, key) for key in ("bulk1", "today"))
    assert outbox.next_parcel(engine, "pacs").study_uid == "1.today"


def test_each_study_is_claimed_once(engine):
    claimed = []
    for key in range(12):
        queue(engine, str(key))
    in_threads(lambda _: [claimed.append(studies.claim(engine)) for _ in range(12)], range(4))
    assert sorted(int(job.key) for job in claimed if job) == list(range(12))


def test_images_during_an_analysis_discard_it(engine):
    queue(engine, "a")
    studies.claim(engine)
    queue(engine, "a")
    assert studies.claim(engine, busy={"a"}) is None
    assert not finish(engine, "a") and stored_objects(engine) == 0
    assert studies.claim(engine).earlier == ()


def test_a_restart_puts_work_back(engine):
    queue(engine, "a")
    studies.claim(engine)
    studies.arrive(engine, "b", "1.b", "CT1", 0)
    assert studies.recover(engine) == ["b"]
    assert (studies.claim(engine).failures, backlog(engine)["receiving"][0]) == (0, 1)


def test_back_off_doubles_to_its_limit():
    now = time.time()
    assert [PATIENT.due_at(now, failures) - now for failures in (0, 1, 2, 5000)] == pytest.approx(
        [100, 200, 400, 1000], abs=10
    )
    assert PATIENT.due_at(now - 4000, 0) is None


def test_a_restart_retries_at_once_and_fails_a_removed_destination(engine):
    analysed(engine, "a")
    outbox.unreachable(engine, "pacs", "Down.", PATIENT)
    assert outbox.next_parcel(engine, "pacs") is None
    outbox.resume(engine, ["pacs"])
    assert send(engine, "pacs") == [SEG, SR]
    (study,) = list_studies(engine, 5)
    assert (study["state"], study["reason"]) == ("failed", "files: It is no longer in the config.")


def test_a_resend_revives_a_delivery_that_was_given_up(engine):
    analysed(engine, "a")
    send(engine, "files")
    outbox.unreachable(engine, "pacs", "Down.", HOPELESS)
    assert state(engine, "a") == "failed"
    queue(engine, "a")
    assert outbox.finish(engine, studies.claim(engine).key, "The same.", None, (), ROUTES)
    assert send(engine, "pacs") == [SEG, SR]


def test_only_ended_studies_expire_and_an_unsent_result_is_forgotten(engine, tmp_path):
    spool = Spool(tmp_path)
    with spool.owned():
        analysed(engine, "a")
        assert expiry.oldest(engine, ENDED, time.time()) is None
        for name in ROUTES:
            outbox.unreachable(engine, name, "Down.", HOPELESS)
        expiry.expire(engine, spool, expiry.oldest(engine, ENDED, time.time()))
    assert stored_objects(engine) == 0
    with pytest.raises(CadnodeError, match="have expired"):
        studies.reprocess(engine, "1.a")
    queue(engine, "a")
    (earlier,) = studies.claim(engine).earlier
    assert (earlier.fingerprint, earlier.expired, earlier.reports) == ("", True, (SR.reference,))
