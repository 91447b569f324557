"""A throwaway PostgreSQL server."""

import os
import shutil
from pathlib import Path

from tests.support.programs import run, tool


class Postgres:
    def __init__(self, folder, port):
        # Debian keeps the server's programs off the PATH.
        self.control = max(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), default=None) or tool(
            "pg_ctl"
        )
        self.folder, self.port, self.url = folder, port, f"postgresql://postgres@127.0.0.1:{port}"
        self.user = "nobody" if os.geteuid() == 0 else None
        if self.user:
            shutil.chown(folder, self.user)
        self._run(
            "initdb", "-o", "--auth=trust --username=postgres --encoding=UTF8 --no-locale --no-sync"
        )

    def start(self):
        self._run(
            "start",
            "-l",
            self.folder / "log",
            "-o",
            f"-p {self.port} -h 127.0.0.1 -k {self.folder} -F",
        )

    def stop(self):
        self._run("stop", "-m", "immediate")

    def _run(self, *arguments):
        run(self.control, "-D", self.folder / "data", *arguments, user=self.user, cwd=self.folder)
