"""One node to a database, and that node's sign of life."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from sqlalchemy import Connection, Engine, event, func, insert, select, update
from sqlalchemy.exc import DBAPIError

from cadnode.errors import CadnodeError
from cadnode.state.tables import heartbeat

# PostgreSQL's advisory locks are named by number, within one database.
LOCK = int.from_bytes(b"cadnode")
TAKEN = "Another node is using this database; give each node its own."


class Ownership:
    """The server holds the lock for as long as one connection lives, so a crash frees it.

    SQLite needs none: it lies in the data folder, which has a lock of its own.
    """

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._holder: Connection | None = None
        self._taken = False

    def renew(self) -> None:
        """After the server has restarted, another node may have been quicker."""
        if self.engine.name == "sqlite":
            return
        if self._holder:
            with suppress(DBAPIError):
                self._holder.execute(select(1))
                return
            self.release()
        holder = self.engine.connect().execution_options(isolation_level="AUTOCOMMIT", holder=True)
        self._holder = holder
        # So that the server notices within a minute if this machine loses power.
        for name, value in (("idle", 20), ("interval", 10), ("count", 3)):
            holder.exec_driver_sql(f"SET tcp_keepalives_{name} = {value}")
        self._taken = not holder.scalar(select(func.pg_try_advisory_lock(LOCK)))
        if self._taken:
            self.release()
            raise CadnodeError(TAKEN)

    def release(self) -> None:
        if self._holder:
            self._holder.invalidate()
            self._holder.close()
        self._holder = None

    def guard(self, connection: Connection) -> None:
        if self._taken and not connection.get_execution_options().get("holder"):
            raise CadnodeError(TAKEN)


@contextmanager
def owned(engine: Engine) -> Iterator[Ownership]:
    ownership = Ownership(engine)
    ownership.renew()
    event.listen(engine, "begin", ownership.guard)
    try:
        yield ownership
    finally:
        ownership.release()


def beat(engine: Engine, troubles: Sequence[str]) -> None:
    values = {"at": time.time(), "troubles": troubles}
    with engine.begin() as connection:
        if not connection.execute(update(heartbeat).values(values)).rowcount:
            connection.execute(insert(heartbeat).values(values))
