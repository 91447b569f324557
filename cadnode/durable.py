"""Files and folders that survive a power cut once the call returns."""

import os
import threading
from pathlib import Path

PARTIAL = ".partial"


def write_durably(path: Path, *parts: bytes | memoryview) -> None:
    """Readers see the whole file or none, never a part of it."""
    partial = path.with_name(f".{threading.get_native_id()}{PARTIAL}")
    replaces = path.exists()
    try:
        with partial.open("wb") as file:
            file.writelines(parts)
            file.flush()
            # An earlier copy must stay until this one is safe. A new file is named first, so
            # that one journal commit covers both its data and its name.
            if replaces:
                os.fsync(file.fileno())
            partial.replace(path)
            os.fsync(file.fileno())
    except OSError:
        for unsafe in (partial,) if replaces else (partial, path):
            unsafe.unlink(missing_ok=True)
        raise
    _sync_folder(path.parent)


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync_folder(folder.parent)


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
