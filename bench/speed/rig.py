"""The processes that are timed, and the one that holds the stopwatch."""

from __future__ import annotations

import json
import os
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from dumps import Dump
from gencluster import NOW
from jobs import Job
from kubelab import Object, free_port, wait_until


@dataclass(frozen=True)
class Usage:
    seconds: float
    peak_bytes: int
    printed: str


def run(words: Sequence[str | Path], piped: str = "", good: tuple[int, ...] = (0,)) -> Usage:
    with tempfile.TemporaryFile("w+") as given, tempfile.TemporaryFile("w+") as printed:
        given.write(piped)
        given.seek(0)
        start = time.perf_counter()
        process = subprocess.Popen(words, stdin=given, stdout=printed, stderr=subprocess.STDOUT)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
        printed.seek(max(0, printed.seek(0, os.SEEK_END) - 4096))
        if process.returncode not in good:
            raise RuntimeError(f"{words[:3]} failed: {printed.read()}")
        return Usage(seconds, usage.ru_maxrss * 1024, printed.read())


def typical(runs: list[Usage]) -> Usage:
    return Usage(statistics.median(each.seconds for each in runs), max(each.peak_bytes for each in runs), runs[0].printed)


@dataclass(frozen=True)
class Server:
    address: str
    pid: int

    def memory(self, field: str) -> int:
        """A figure of the kernel's, such as VmRSS or VmHWM."""
        lines = Path(f"/proc/{self.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


@dataclass(frozen=True)
class Rig:
    rehome: Path
    probe: subprocess.Popen[str]
    seconds: float

    def ask(self, order: str, **fields: object) -> Object:
        assert self.probe.stdin and self.probe.stdout
        print(json.dumps({order: fields}), file=self.probe.stdin, flush=True)
        answer: Object = json.loads(self.probe.stdout.readline())
        if "error" in answer:
            raise RuntimeError(f"{order}: {answer['error']}")
        return answer

    def load(self, dump: Dump) -> None:
        self.ask("load", path=str(dump.path), now=NOW)

    def library(self, job: Job) -> float:
        return float(self.ask("library", rpc=job.rpc, requests=job.requests, seconds=self.seconds)["median"])

    def grpc(self, server: Server, rpc: str, requests: list[Object], stretch: float = 1, callers: int = 1) -> Object:
        return self.ask("grpc", server=server.address, callers=callers,
                        calls={"rpc": rpc, "requests": requests, "seconds": self.seconds * stretch})

    def command(self, job: Job, snapshot: Path) -> Usage:
        return run([self.rehome, *job.words, "--snapshot", snapshot, "--now", NOW, "-o", "json"], job.piped, (0, 3))

    @contextmanager
    def server(self, database: str = "") -> Iterator[Server]:
        """On a new SQLite file, unless a database is named. A caller's rate is not limited."""
        port = free_port()
        with tempfile.TemporaryDirectory() as home, subprocess.Popen(
                [self.rehome, "serve", "--listen", f"127.0.0.1:{port}", "--max-rate", "1000000",
                 "--database", database or f"sqlite://{home}/rehome.db"], stderr=subprocess.DEVNULL) as process:
            def listens() -> bool:
                with socket.socket() as attempt:
                    return attempt.connect_ex(("127.0.0.1", port)) == 0

            try:
                wait_until(listens, "the server", 60)
                yield Server(f"127.0.0.1:{port}", process.pid)
            finally:
                process.kill()

    def mirror(self, server: Server) -> str:
        """Mirrors the loaded cluster. Returns its name."""
        self.ask("mirror", server=server.address, cluster="bench")
        return "bench"
