"""A lab that holds the shop's cluster, with a server and an agent."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import shop
from kubelab import Lab, wait_until
from served import CLUSTER, Served, served

ROOT = Path(__file__).parents[2]


@dataclass
class Stage:
    lab: Lab
    rehome: Served

    def reset(self) -> None:
        self.lab.restore(shop.cluster())
        self.lab.start_controllers()
        self.lab.start_scheduler()
        self.lab.start_kubelets(start_s=0.5, stop_s=0.2)
        wait_until(self.is_fresh, "the mirror to show the restored cluster")

    def is_fresh(self) -> bool:
        """The budget has a status, so the controllers are up."""
        done = self.rehome.attempt("explain", "shop/web-0", "--cluster", CLUSTER)
        return '"evictionStatus": 201' in done.stdout

    def environment(self, home: Path) -> dict[str, str]:
        """A user's, who has `rehome` on the path and no cluster but the lab."""
        path = f"{self.rehome.binary.parent}:{os.environ['PATH']}"
        return {"PATH": path, "HOME": str(home), "KUBECONFIG": str(self.lab.kubeconfig)}


@contextmanager
def staged(binary: Path, folder: Path) -> Iterator[Stage]:
    lab = Lab(folder)
    try:
        lab.up()
        with served(binary, lab) as rehome:
            yield Stage(lab, rehome)
    finally:
        lab.down()
