"""Which patients are trained on, and which are held out."""

import hashlib
from collections.abc import Container, Iterable

from cadnode.errors import CadnodeError


def patient_fraction(patient: str, purpose: str) -> float:
    """A fixed number in 0..1, so that a patient keeps their split as a data set grows."""
    return int.from_bytes(hashlib.sha256(f"{purpose}/{patient}".encode()).digest()[:4]) / 2**32


def check_splits(patients_and_splits: Iterable[tuple[str, str]]) -> None:
    splits: dict[str, str] = {}
    for patient, split in patients_and_splits:
        if splits.setdefault(patient, split) != split:
            raise CadnodeError(f"Patient {patient} is in two splits; keep each patient in one.")


def deal_folds(patients: Iterable[str], folds: int, first: Container[str] = ()) -> dict[str, int]:
    """Each patient's fold. Those in `first` are dealt out first, so that every fold has some."""
    ranked = sorted(set(patients), key=lambda p: (p not in first, patient_fraction(p, "fold")))
    return {patient: i % folds for i, patient in enumerate(ranked)}
