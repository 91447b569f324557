"""A data folder that the released e0df1df wrote opens whole."""

import tarfile
from pathlib import Path

import pytest
from alembic import command, config
from pydicom import dcmread
from sqlalchemy import MetaData, select, text

from cadnode.state.database import open_database
from tests.support.nodes import Node
from tests.support.rig import changed
from tests.support.scans import series


def copy_into(url, data_dir):
    """The same rows in PostgreSQL, at the same revision."""
    engines = open_database(data_dir, None), open_database(data_dir, url)
    with engines[0].begin() as source, engines[1].begin() as target:
        settings = config.Config(attributes={"connection": target})
        settings.set_main_option("script_location", "cadnode.state:migrations")
        command.upgrade(settings, "0001")
        (tables := MetaData()).reflect(source)
        for table in (each for each in tables.sorted_tables if each.name != "alembic_version"):
            target.execute(
                table.insert(), list(map(dict, source.execute(select(table)).mappings()))
            )
            if "id" in table.c:
                target.execute(text(f"SELECT setval('{table.name}_id_seq', 1000)"))
    for engine in engines:
        engine.dispose()


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_revision_0001_opens_delivers_and_gives_no_second_result(request, tmp_path, pacs, database):
    with tarfile.open(Path(__file__).parent / "released" / "0001.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    sent = {each.name: list(map(dcmread, each.iterdir())) for each in (tmp_path / "sent").iterdir()}
    node = Node(tmp_path, pacs, retention={"keep_days": 10**6}, delivery={"give_up_hours": 10**6})
    if database == "postgresql":
        copy_into(url := request.getfixturevalue("postgres_url"), tmp_path / "data")
        node.configure(database_url=url)

    def received():
        return {
            name: [(each.PatientID, each.SeriesNumber) for each in pacs.of(images)]
            for name, images in sent.items()
            if pacs.of(images)
        }

    with node.running():
        studies = {name: node.wait(images) for name, images in sent.items()}
        expected = {
            "pending": [("PHANTOM", 9001)],
            "corrected": [("RIGHT", 9011)],
            "receiving": [("PHANTOM", 9001)],
        }
        assert received() == expected and len(pacs.received) == 6
        (finding,) = studies["expired"]["tasks"]["probe"]["findings"]
        assert finding["centre_lps_mm"] == pytest.approx([9, -6, 4], abs=0.3)
        assert studies["declined"]["tasks"]["probe"]["headline"] == "nodules not analysed"
        assert [bool(each["superseded"]) for each in studies["corrected"]["results"]] == [
            True,
            False,
        ]
        assert "Delivered to pacs." in [each["event"] for each in studies["delivered"]["history"]]

        for images in sent.values():
            node.deliver(images[:3])
            node.deliver(images)
        assert received() == expected

        for name in ("corrected", "two series"):
            node.command("reprocess", sent[name][0].StudyInstanceUID)
            node.wait(sent[name])
        node.deliver(series(StudyInstanceUID=sent["thick"][0].StudyInstanceUID))
        node.deliver(changed(sent["expired"], PatientName="Right^Name"))
    assert received()["corrected"] == [("RIGHT", 9011), ("RIGHT", 9021)]
    assert received()["two series"] == received()["thick"] == [("PHANTOM", 9011)]
    (revised,) = pacs.of(sent["expired"])
    assert revised.SeriesNumber == 9011 and len(revised.PredecessorDocumentsSequence) == 1
