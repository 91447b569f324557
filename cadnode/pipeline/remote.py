"""Running the networks on a Dask cluster: voxels go out, findings come back, and no identity."""

from __future__ import annotations

from concurrent.futures import CancelledError
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from cadnode.analysis.task import Options
from cadnode.config import Dask
from cadnode.domain.findings import Detections
from cadnode.domain.volume import Volume
from cadnode.errors import CadnodeError, OutageError, describe
from cadnode.pipeline.local import LocalModels

if TYPE_CHECKING:
    from distributed import Client, Future

    from cadnode.analysis.anatomy.finder import Anatomy

CONNECT_SECONDS, POLL_SECONDS = 10, 2


class RemoteModels:
    def __init__(self, settings: Dask, device: str) -> None:
        if not find_spec("distributed"):
            raise CadnodeError("analysis.dask needs Dask; install cadnode with its dask extra.")
        self.settings, self.device = settings, device
        self._client: Client | None = None
        # Each volume and its anatomy, on the cluster.
        self._sent: WeakKeyDictionary[Volume, tuple[Future[Any], Future[Any] | None]]
        self._sent = WeakKeyDictionary()

    def load(self, task: str, options: Options) -> str:
        return f"on the workers of {self.settings.scheduler}"

    def analyse(self, task: str, options: Options, volume: Volume, anatomy: bool) -> Detections:
        """Raises OutageError where the cluster is at fault, and not the study."""
        try:
            client = self._working_client()
            # As an argument, not scattered: the scheduler can then run it again if a worker dies.
            voxels, found = self._sent.get(volume) or (
                client.submit(_same, volume, pure=False),
                None,
            )
            if anatomy and not found:
                found = client.submit(_anatomy, self.device, voxels)
            self._sent[volume] = voxels, found
            future = client.submit(_analyse, task, options, voxels, found if anatomy else None)
            while not future.done():
                with suppress(TimeoutError):
                    future.exception(POLL_SECONDS)
                    break
                self._working_client()
            if future.cancelled():
                raise CancelledError
        except Exception as error:  # Dask has many errors for a lost scheduler.
            self._disconnect()
            raise OutageError(
                f"Cannot use the Dask scheduler {self.settings.scheduler}: {describe(error)}"
            ) from error
        detections: Detections = future.result()
        return detections

    def _working_client(self) -> Client:
        from distributed import Client, Security

        if not self._client:
            security = None
            if tls := self.settings.tls:
                own = {
                    "tls_client_cert": tls.certificate,
                    "tls_client_key": tls.key,
                    "tls_ca_file": tls.ca,
                }
                files = {name: str(path) for name, path in own.items() if path}
                security = Security(require_encryption=True, **files)
            self._client = Client(
                self.settings.scheduler,
                security=security,
                timeout=CONNECT_SECONDS,
                set_as_default=False,
            )
        if self._client.status != "running":
            raise CadnodeError("The connection was lost.")
        if not self._client.nthreads(callback_timeout=CONNECT_SECONDS):
            raise CadnodeError("It has no workers.")
        return self._client

    def _disconnect(self) -> None:
        client, self._client = self._client, None
        self._sent.clear()
        if client:
            with suppress(OSError):
                client.close(timeout=POLL_SECONDS)


# What follows runs on the cluster's workers.
_models = cache(LocalModels)


def _same(volume: Volume) -> Volume:
    return volume


def _anatomy(device: str, volume: Volume) -> Anatomy:
    return _models(device).anatomy(volume)


def _analyse(task: str, options: Options, volume: Volume, anatomy: Anatomy | None) -> Detections:
    return _models(options.device).finder(task, options).analyse(volume, anatomy)
