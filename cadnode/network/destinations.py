"""One way to send to, and to check, each kind of destination."""

import os
import re
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path

from cadnode.config import Destination
from cadnode.domain.jobs import DicomObject
from cadnode.durable import make_folder, write_durably
from cadnode.errors import UnreachableError, describe
from cadnode.network import peer, stow


def sending(
    destination: Destination, own_title: str, study_uid: str, objects: Collection[DicomObject]
) -> AbstractContextManager[Callable[[DicomObject], None]]:
    """Gives a function that raises RefusedError or UnreachableError unless the object was taken."""
    if destination.folder:
        name = study_uid if re.fullmatch(r"\d[\d.]*", study_uid) else "invalid-uid"
        return nullcontext(partial(_write, destination.folder / name))
    if destination.url:
        return stow.storing(destination)
    return peer.storing(destination, own_title, {each.reference.class_uid for each in objects})


def check(destination: Destination, own_title: str) -> None:
    if destination.folder:
        writable_part(destination.folder)
    elif destination.url:
        stow.probe(destination)
    else:
        peer.echo(destination, own_title)


def writable_part(folder: Path) -> Path:
    """The folder, or the nearest above it that exists."""
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise UnreachableError(f"{nearest} is not a folder that this user can write in.")
    return nearest


def _write(folder: Path, made: DicomObject) -> None:
    try:
        make_folder(folder)
        write_durably(
            folder / f"{Path(made.file_name).stem}-{made.reference.instance_uid}.dcm", made.content
        )
    except OSError as error:
        raise UnreachableError(f"Cannot write in {folder.parent}: {describe(error)}") from error
