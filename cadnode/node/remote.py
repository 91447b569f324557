"""Running a task's model on a Dask cluster: voxels go out, findings come back, and no identity."""

from functools import cache

from cadnode.analysis.task import Finder, Options, get_task
from cadnode.config import Dask
from cadnode.domain.findings import Search
from cadnode.domain.volume import Volume
from cadnode.errors import CadnodeError, describe

CONNECT_SECONDS = 20


class RemoteFinder:
    def __init__(self, settings: Dask, task: str, options: Options) -> None:
        try:
            from distributed import Client, Security
        except ImportError as error:
            raise CadnodeError(
                "analysis.dask needs Dask; install cadnode with its dask extra."
            ) from error
        security = None
        if tls := settings.tls:
            own = {
                "tls_client_cert": tls.certificate,
                "tls_client_key": tls.key,
                "tls_ca_file": tls.ca,
            }
            security = Security(
                require_encryption=True, **{name: str(path) for name, path in own.items() if path}
            )
        try:
            self.client = Client(
                settings.scheduler, security=security, timeout=CONNECT_SECONDS, set_as_default=False
            )
        except (OSError, RuntimeError, ValueError) as error:
            raise CadnodeError(
                f"Cannot use the Dask scheduler {settings.scheduler}: {describe(error)}"
            ) from error
        self.task, self.options = task, options
        self.description = f"on the workers of {settings.scheduler}"

    def find(self, volume: Volume) -> Search:
        # As an argument, not scattered: the scheduler can then run it again if a worker dies.
        search: Search = self.client.submit(
            _find, self.task, self.options, volume, pure=False
        ).result()
        return search


def _find(task: str, options: Options, volume: Volume) -> Search:
    return _finder(task, options).find(volume)


@cache
def _finder(task: str, options: Options) -> Finder:
    return get_task(task).load(options)
