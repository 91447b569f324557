"""One scan under two identities and two sets of UIDs, which only its pixels can show."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import xxhash

from cadnode.domain.history import History
from cadnode.domain.identity import Identity, IdentityHash
from cadnode.domain.volume import Volume
from cadnode.errors import NotAnalysableError
from cadnode.imaging import pixels
from cadnode.imaging.identity import identity
from cadnode.imaging.stacks import Stack
from cadnode.pipeline.patients import recency

_hashed: WeakKeyDictionary[Volume, str] = WeakKeyDictionary()


class Pixels(NamedTuple):
    images: int
    hashes: set[str]


def slice_hashes(volume: Volume) -> str:
    """Blank slices are left out, since any two scans could share those."""
    if volume not in _hashed:
        planes = (np.ascontiguousarray(each) for each in volume.voxels if each.min() < each.max())
        hashes = {xxhash.xxh3_64_hexdigest(each.data)[:8] for each in planes}
        _hashed[volume] = " ".join(sorted(hashes))
    return _hashed[volume]


def corrections(
    stacks: Sequence[Stack], history: History, is_known: Callable[[Stack], bool]
) -> Iterator[tuple[IdentityHash, Identity]]:
    """Each wrong identity, with the right one: that which came later.

    Nothing is decoded unless a stack that is not yet known meets another identity.
    """
    hashes = cache(_hashes_of)
    records = [each.attribution for each in history.arrivals]
    standing = [each for each in history.results if not each.attribution.corrected_to]

    ordered = sorted(stacks, key=partial(recency, history))
    for place, stack in enumerate(ordered):
        if is_known(stack):
            continue
        right = identity(stack.header)
        for result in standing:
            theirs = result.attribution.identity
            later = [a.id for a in history.arrivals if a.attribution.current.agrees(theirs)]
            if theirs.is_corrected_by(right) and recency(history, stack) > max(later, default=0):
                sources = (part.source for part in result.parts if part.source.slices)
                kept = (Pixels(each.images, set(each.slices.split())) for each in sources)
                if any(_is_one_scan(hashes(stack), each) for each in kept):
                    yield theirs, right
        for earlier in ordered[:place]:
            wrong = identity(earlier.header)
            if (
                wrong.hashed().is_corrected_by(right)
                and earlier.frames[0].pixel_mm == stack.frames[0].pixel_mm
                # Of two that came side by side, neither is the later word.
                and max(_stored_at(earlier)) <= min(_stored_at(stack))
                and _is_one_scan(hashes(stack), hashes(earlier))
            ):
                yield wrong.hashed(), right
                # The same identity can be on record with another salt.
                salted = (each.current for each in records if each.current.salt)
                yield from ((each, right) for each in salted if not each.contradicts(wrong))


def _hashes_of(stack: Stack) -> Pixels:
    """Of a stack with a gap, one image will do."""
    for each in (stack, Stack((stack.frames[len(stack.frames) // 2],))):
        with suppress(NotAnalysableError):
            each.check()
            return Pixels(len(each.frames), set(slice_hashes(pixels.decode(each)).split()))
    return Pixels(0, set())


def _is_one_scan(a: Pixels, b: Pixels) -> bool:
    """The same slices, or some of the other's."""
    less, more = (a, b) if a.images <= b.images else (b, a)
    alike = less.hashes == more.hashes if a.images == b.images else less.hashes <= more.hashes
    return bool(less.hashes) and alike


def _stored_at(stack: Stack) -> list[float]:
    return [frame.path.stat().st_mtime for frame in stack.frames]
