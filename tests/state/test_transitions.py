"""The same transitions on SQLite and on PostgreSQL."""

import random
import time
from dataclasses import replace

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import func, select, text

from cadnode.domain.artefacts import DICOM, Artefact, Label, Reference
from cadnode.domain.history import Action, Series
from cadnode.domain.identity import Identity
from cadnode.domain.jobs import ENDED, Conclusion, NewResult, Shipment
from cadnode.errors import CadnodeError
from cadnode.node.demo import free_ports
from cadnode.state import expiry, outbox, results, studies, tables
from cadnode.state.database import failures_explained, is_set_up, migrate, open_database, scrub
from cadnode.state.ownership import owned
from cadnode.state.status import backlog, list_studies
from tests.support.nodes import in_threads

SR = Artefact(Label("sr", "9001-sr-1.dcm", Reference("1.1", "1.2", "1.3")), DICOM, b"report")
MESSAGE = Artefact(Label("message", "message.hl7"), "application/hl7-v2", b"MSH|")
ROUTES = {"pacs": (MESSAGE, SR), "files": (SR,)}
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


def arrive(engine, name, priority=0, **identity):
    return studies.arrive(engine, Series("1.2", "", Identity(name, **identity), "CT1"), priority)[0]


def queue(engine, name, priority=0):
    studies.settle(engine, arrive(engine, name, priority), 1)


def finish(engine, name, replaces=(), routes=ROUTES):
    shipments = tuple(Shipment(to, to, made, replaces) for to, made in routes.items())
    result = NewResult(Identity(name).hashed(), Action.NEW, None, 0, (), {}, (), shipments)
    return results.finish(engine, studies.key_for(engine, name), Conclusion([], [result]), ROUTES)


def analysed(engine, name, priority=0, routes=ROUTES):
    queue(engine, name, priority)
    assert finish(engine, studies.claim(engine).study_uid, routes=routes)


def send(engine, destination):
    deliveries = outbox.next_parcel(engine, destination).deliveries
    for delivery in deliveries:
        assert outbox.offer(engine, delivery)
        outbox.sent(engine, delivery)
    return [each.artefact for each in deliveries]


def state(engine, key):
    return list_studies(engine, 1, key)[0]["state"]


def stored_objects(engine):
    with engine.connect() as connection:
        return connection.scalar(select(func.count()).select_from(tables.artefacts))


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
    assert send(engine, "pacs") == [MESSAGE, SR]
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
    assert [studies.claim(engine).study_uid for _ in range(3)] == ["today", "bulk1", "bulk2"]
    assert all(finish(engine, key) for key in ("bulk1", "today"))
    assert outbox.next_parcel(engine, "pacs").study_uid == "today"


def test_each_study_is_claimed_once(engine):
    claimed = []
    for key in range(12):
        queue(engine, str(key))
    in_threads(lambda _: [claimed.append(studies.claim(engine)) for _ in range(12)], range(4))
    assert sorted(int(job.study_uid) for job in claimed if job) == list(range(12))


def test_images_during_an_analysis_discard_it(engine):
    queue(engine, "a")
    studies.claim(engine)
    queue(engine, "a")
    assert studies.claim(engine, busy={studies.key_for(engine, "a")}) is None
    assert not finish(engine, "a") and stored_objects(engine) == 0
    assert studies.claim(engine).history.results == ()


def test_a_restart_puts_work_back(engine):
    queue(engine, "a")
    studies.claim(engine)
    arrive(engine, "b")
    assert list(studies.recover(engine)) == ["b"]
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
    outbox.resume(engine, {"pacs": "pacs"})
    studies.hasten(engine)
    assert send(engine, "pacs") == [MESSAGE, SR]
    (study,) = list_studies(engine, 5)
    assert (study["state"], study["reason"]) == ("failed", f"files: {outbox.UNKNOWN}")


def test_a_resend_revives_a_delivery_that_was_given_up(engine):
    analysed(engine, "a")
    send(engine, "files")
    outbox.unreachable(engine, "pacs", "Down.", HOPELESS)
    assert state(engine, "a") == "failed"
    queue(engine, "a")
    assert results.finish(engine, studies.claim(engine).key, Conclusion(), ROUTES)
    assert send(engine, "pacs") == [MESSAGE, SR]


def test_only_ended_studies_expire_and_an_unsent_result_is_withdrawn(engine):
    analysed(engine, "a")
    assert expiry.due(engine, ENDED, time.time()) == []
    for name in ROUTES:
        outbox.unreachable(engine, name, "Down.", HOPELESS)
    expiry.expired(engine, *expiry.due(engine, ENDED, time.time()))
    assert stored_objects(engine) == 0
    with pytest.raises(CadnodeError, match="have expired"):
        studies.reprocess(engine, "a")
    queue(engine, "a")
    assert [each.fate for each in studies.claim(engine).history.receipts] == ["withdrawn"] * 2


def test_a_correction_stops_a_parcel_that_is_on_its_way(engine):
    analysed(engine, "a")
    first, second = outbox.next_parcel(engine, "pacs").deliveries
    assert outbox.offer(engine, first)
    arrive(engine, "a", patient_id="RIGHT")
    outbox.sent(engine, first)
    assert not outbox.offer(engine, second) and stored_objects(engine) == 0
    (stale,) = list_studies(engine, 1)[0]["superseded"]
    assert [each["name"] for each in stale["objects"]] == ["message.hl7"]


def test_a_revision_is_made_again_if_more_of_the_earlier_result_has_gone_out(engine):
    analysed(engine, "a")
    queue(engine, "a")
    receipt, _ = studies.claim(engine).history.receipts
    send(engine, "pacs")
    assert not finish(engine, "a", (receipt,)) and state(engine, "a") == "waiting"


def test_a_studys_age_rises_however_its_destination_fails(engine):
    analysed(engine, "a")
    before = backlog(engine)["delivering"]
    for error in ["Down.", "Full."] * 5:
        outbox.unreachable(engine, "pacs", error, PATIENT)
        studies.hasten(engine)
    assert backlog(engine)["delivering"] == before
    assert sum("retry" in each["event"] for each in list_studies(engine, 1)[0]["history"]) == 2


def test_a_delivered_result_leaves_no_trace_in_sqlites_files(tmp_path):
    migrate(engine := open_database(tmp_path, None))
    # Too random to be compressed.
    secret = random.Random(0).randbytes(200)
    analysed(engine, "a", routes={"pacs": (replace(SR, content=secret),)})

    def is_on_disk():
        return any(secret[50:70] in each.read_bytes() for each in tmp_path.iterdir())

    assert is_on_disk()
    send(engine, "pacs")
    scrub(engine)
    assert not is_on_disk()


def test_one_node_to_a_postgresql_database_even_across_its_restart(
    tmp_path, postgres, postgres_url
):
    first, second = (open_database(tmp_path, postgres_url) for _ in range(2))
    with owned(first) as ownership:
        migrate(first)
        with pytest.raises(CadnodeError, match="Another node"), owned(second):
            pass
        postgres.stop()
        postgres.start()
        with owned(second):
            with pytest.raises(CadnodeError, match="Another node"):
                ownership.renew()
            with pytest.raises(CadnodeError, match="Another node"):
                studies.claim(first)


@pytest.mark.parametrize("form", ["user:{1}@127.0.0.1:{0}/db", "127.0.0.1:{0}/db?password={1}"])
@pytest.mark.parametrize("password", ["se@cret", "s@e/cret", "s@e?cret", "s@e:cret", "se%40cret"])
def test_no_part_of_a_password_is_printed(tmp_path, password, form):
    url = f"postgresql://{form.format(*free_ports(1), password)}"
    with pytest.raises(CadnodeError) as raised, failures_explained():
        is_set_up(open_database(tmp_path, url))
    assert "cret" not in str(raised.value)
