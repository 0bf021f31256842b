"""Postgres, replicas and agents, as processes that can be killed and started again."""

from __future__ import annotations

import http.client
import os
import re
import shutil
import signal
import socket
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from kubelab import wait_until
from relay import dial

ROOT = Path(__file__).resolve().parents[2]
REHOME = os.environ.get("REHOME_TEST_BINARY", str(ROOT / "target/debug/rehome"))


def serve(database: str) -> list[str]:
    return [REHOME, "serve", "--listen=127.0.0.1:0", f"--database={database}"]


class Process:
    def __init__(self, log: Path, command: Sequence[str], **options: Any) -> None:
        self.log, self.command, self._options = log, list(command), options
        self.start()

    def start(self) -> None:
        with self.log.open("ab") as log:
            self._log_start = log.tell()
            self.child = subprocess.Popen(self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **self._options)

    def is_running(self) -> bool:
        return self.child.poll() is None

    def said(self) -> str:
        """Since it was last started."""
        return self.log.read_bytes()[self._log_start :].decode(errors="replace")

    def kill(self) -> None:
        self.child.kill()
        self.child.wait()

    def stop(self) -> int:
        self.child.terminate()
        return self.child.wait(120)

    def memory(self, field: str = "VmRSS") -> int:
        """In MiB."""
        return int(Path(f"/proc/{self.child.pid}/status").read_text().split(f"{field}:")[1].split()[0]) >> 10


class Replica(Process):
    @property
    def port(self) -> int:
        found = re.search(r"listening on 127\.0\.0\.1:(\d+)\D", self.said())
        if not found or not self.is_running():
            raise ConnectionRefusedError(f"{self.log.name} is not listening: {self.said()[-500:]}")
        return int(found[1])

    def connect(self) -> socket.socket:
        return dial(self.port)

    def get(self, path: str) -> int:
        link = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            link.request("GET", path)
            return link.getresponse().status
        finally:
            link.close()

    def await_readiness(self, status: int = 200) -> None:
        wait_until(lambda: self.get("/readyz") == status, f"{self.log} to answer /readyz with {status}", 120)


class Postgres(Process):
    """Listens on a socket in its own folder only."""

    def __init__(self, home: Path, disk: Path | None = None) -> None:
        self.folder = (disk or home) / "postgres"
        self.folder.mkdir()
        # Postgres refuses to run as root.
        options: dict[str, Any] = {"cwd": "/", "user": "nobody" if os.geteuid() == 0 else None}
        shutil.chown(self.folder, options["user"] or os.geteuid())
        subprocess.run(
            ["initdb", "-D", self.folder, "-U", "rehome", "--auth=trust", "--encoding=UTF8", "--no-sync"],
            check=True,
            capture_output=True,
            **options,
        )
        command = ["postgres", "-D", str(self.folder), "-h", "", "-k", str(self.folder), "-c", "max_connections=200"]
        super().__init__(home / "postgres.log", command, **options)
        self.revive()

    def revive(self) -> None:
        def is_ready() -> bool:
            if not self.is_running():
                self.start()
            return subprocess.run(["pg_isready", "-q", "-h", self.folder]).returncode == 0

        wait_until(is_ready, "Postgres")

    def connect(self) -> socket.socket:
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.connect(str(self.folder / ".s.PGSQL.5432"))
        except OSError:
            connection.close()
            raise
        return connection

    def run(self, tool: str, *words: str, text: str = "") -> str:
        command = [tool, "-h", str(self.folder), "-U", "rehome", *words]
        return subprocess.run(command, input=text, check=True, stdout=subprocess.PIPE, text=True).stdout

    def sql(self, database: str, text: str) -> str:
        return self.run("psql", "-XqAt", "-v", "ON_ERROR_STOP=1", database, text=text).strip()

    def kill(self) -> None:
        """The server and its every backend, as a crash of its machine would."""
        if self.is_running():
            self.child.send_signal(signal.SIGSTOP)
            for backend in Path(f"/proc/{self.child.pid}/task/{self.child.pid}/children").read_text().split():
                with suppress(ProcessLookupError):
                    os.kill(int(backend), signal.SIGKILL)
        super().kill()

    def stop(self) -> int:
        self.child.send_signal(signal.SIGQUIT)
        return self.child.wait(120)
