"""A Rehome server and an agent that mirrors a lab to it."""

from __future__ import annotations

import json
import subprocess
import urllib.request
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from kubelab import Lab, Object, free_port, wait_until

CLUSTER = "lab"


def series(text: str) -> Counter[str]:
    """Prometheus' text format, by name and labels."""
    lines = (line.rsplit(" ", 1) for line in text.splitlines() if line and not line.startswith("#"))
    return Counter({name: float(value) for name, value in lines})


def total(metrics: Counter[str], name: str, *labels: str) -> float:
    """The sum of the series of this name whose labels hold all these words."""
    return sum(value for key, value in metrics.items()
               if key.partition("{")[0] == name and all(label in key for label in labels))


@dataclass(frozen=True)
class Served:
    binary: Path
    address: str

    def command(self, *words: str) -> list[str]:
        cluster = ["--cluster", CLUSTER] if words[0] in ("plan", "shutdown") else []
        return [str(self.binary), *words, *cluster, "--server", self.address, "-o", "json"]

    def attempt(self, *words: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(self.command(*words), capture_output=True, text=True, check=False)

    def run(self, *words: str) -> Object:
        """The command's first response."""
        done = self.attempt(*words)
        if done.returncode not in (0, 3):
            raise RuntimeError(f"rehome {' '.join(words):.200}: {done.stderr}")
        return dict(json.JSONDecoder().raw_decode(done.stdout)[0])

    def metrics(self) -> Counter[str]:
        with urllib.request.urlopen(f"http://{self.address}/metrics") as page:
            return series(page.read().decode())


@contextmanager
def served(binary: Path, lab: Lab) -> Iterator[Served]:
    """Starts once the mirror is current. The logs are in the lab's folder."""
    port = free_port()
    rehome = Served(binary.resolve(), f"127.0.0.1:{port}")
    roles = [["serve", "--listen", rehome.address, "--database", f"sqlite://{lab.home}/rehome-{port}.db"],
             ["agent", "--server", rehome.address, "--cluster", CLUSTER, "--kubeconfig", str(lab.kubeconfig)]]
    with ExitStack() as stack:
        for words in roles:
            log = stack.enter_context((lab.home / f"rehome-{words[0]}.log").open("w"))
            process = stack.enter_context(subprocess.Popen([rehome.binary, *words], stdout=log, stderr=log))
            stack.callback(process.kill)
        wait_until(lambda: rehome.attempt("plan", "taints", "--dry-run").returncode == 0, "the mirror")
        yield rehome
