"""A study's images, parted by patient. Two people are never mixed, even under one ID."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from pydicom import Dataset

from cadnode.domain.history import History
from cadnode.domain.identity import Identity
from cadnode.domain.rules import SeriesRules
from cadnode.imaging.identity import identity, text
from cadnode.imaging.ranking import PassedOver, gather_stacks
from cadnode.imaging.stacks import Stack


@dataclass(frozen=True, eq=False)
class Patient:
    # The image whose identity is the fullest.
    header: Dataset
    # The latest to come is first, so that it wins a tie.
    stacks: list[Stack]
    unusable: list[PassedOver]

    @cached_property
    def identity(self) -> Identity:
        return identity(self.header)

    @property
    def has_a_scan(self) -> bool:
        """As against dose pages, scouts and reformats, whose identity is often written loosely."""
        upright = np.cos(np.radians(SeriesRules.max_tilt_degrees))
        return any(len(each.frames) > 1 and each.normal[2] > upright for each in self.stacks)


def recency(history: History, stack: Stack) -> int:
    return history.recency(text(stack.header, "SeriesInstanceUID"), identity(stack.header))


def patients_in(headers: list[Dataset], history: History) -> list[Patient]:
    """The latest to come is first. Images under an identity that was corrected are left out."""
    series: dict[tuple[str, Identity], list[Dataset]] = defaultdict(list)
    for header in headers:
        series[text(header, "SeriesInstanceUID"), identity(header)].append(header)
    current = [key for key in series if not history.is_superseded(*key)]
    current.sort(key=lambda key: (sum(map(bool, key[1])), history.recency(*key)), reverse=True)

    groups: list[list[tuple[str, Identity]]] = []
    for key in current:
        known = key[1].hashed()
        fitting = [group for group in groups if all(known.fits(each) for _, each in group)]
        alike = [group for group in fitting if any(each == key[1] for _, each in group)]
        if len(alike or fitting) == 1:
            (alike or fitting)[0].append(key)
        else:
            groups.append([key])
    groups.sort(key=lambda group: max(history.recency(*key) for key in group), reverse=True)

    patients = []
    for group in groups:
        stacks, unusable = gather_stacks([header for key in group for header in series[key]])
        stacks.sort(key=partial(recency, history), reverse=True)
        patients.append(Patient(series[group[0]][0], stacks, unusable))
    return patients
