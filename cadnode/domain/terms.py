"""Coded concepts, as DICOM carries them."""

from typing import NamedTuple

# For concepts that DICOM's context groups lack.
OWN_SCHEME = "99CADNODE"


class Term(NamedTuple):
    value: str
    scheme: str
    meaning: str
