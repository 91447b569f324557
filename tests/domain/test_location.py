import pytest
from pydicom.sr.codedict import codes

from cadnode.domain import location
from cadnode.domain.location import Lobe


@pytest.mark.parametrize(
    ("place", "phrase"),
    [
        (location.in_lobe(Lobe.LLL), "in the left lower lobe"),
        (
            location.in_lobe(Lobe.RML, Lobe.RUL),
            "in the right middle lobe, at the horizontal fissure",
        ),
        (location.on_fissure(Lobe.RLL, Lobe.RML), "at the right oblique fissure"),
        (location.at_station("4R"), "at station 4R (lower paratracheal)"),
        (location.at_station("3P"), "at station 3P (retrotracheal)"),
    ],
)
def test_phrases(place, phrase):
    assert place.phrase == phrase


def test_every_standard_code_is_one_of_dicoms():
    known = {code.value for code in codes.SCT.concepts.values()}
    lobes = (term for _, term in location.LOBES.values())
    terms = (*lobes, *location.STATIONS.values(), location.FISSURE, location.MEDIASTINAL_NODE)
    assert {term.value for term in terms if term.scheme == "SCT"} <= known
