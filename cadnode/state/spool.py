"""Received images on disk: one folder for each study key, one file for each image."""

import fcntl
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from cadnode.durable import PARTIAL, make_folder
from cadnode.errors import CadnodeError


@dataclass(frozen=True)
class Spool:
    data_dir: Path

    def folder(self, key: str) -> Path:
        return self.data_dir / "spool" / key

    def files(self, key: str) -> list[Path]:
        return sorted(self.folder(key).glob("*.dcm"))

    def scratch(self) -> Path:
        """A name for a folder that is deleted at the next start, if not before."""
        return self.data_dir / "scratch" / uuid.uuid4().hex

    def prior_folder(self, series_uid: str) -> Path:
        """A new name under which a retrieved series is awaited."""
        return self.scratch().with_suffix(_suffix(series_uid))

    def prior_folders(self, series_uid: str) -> list[Path]:
        return list((self.data_dir / "scratch").glob(f"*{_suffix(series_uid)}"))

    def free_gb(self) -> float:
        return shutil.disk_usage(self.data_dir).free / 1e9

    @contextmanager
    def owned(self) -> Iterator[None]:
        """Holds the data folder against other nodes, and clears what a crash left in it."""
        for name in ("spool", "scratch"):
            make_folder(self.data_dir / name)
            (self.data_dir / name).chmod(0o700)
        with (self.data_dir / "lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError as error:
                raise CadnodeError(
                    f"Another node is using {self.data_dir}; give each node its own data_dir."
                ) from error
            for folder in (self.data_dir / "scratch").iterdir():
                shutil.rmtree(folder)
            for partial in (self.data_dir / "spool").glob(f"*/.*{PARTIAL}"):
                partial.unlink()
            yield


def _suffix(series_uid: str) -> str:
    return f".{uuid.uuid5(uuid.NAMESPACE_OID, series_uid).hex}"
