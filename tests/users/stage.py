"""A lab that holds the shop's cluster, with a server and an agent."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import shop
from kubelab import Lab, Object, wait_until
from served import Served

ROOT = Path(__file__).parents[2]


def restore(lab: Lab, more: Sequence[Object] = ()) -> None:
    """The shop's cluster, running. Each of `more` is added, or replaces its namesake.

    Evicted pods come back with their UIDs, so no database of Rehome's may be used both before and after.
    """
    lab.restore(list({(item["kind"], item["metadata"]["uid"]): item for item in [*shop.cluster(), *more]}.values()))
    lab.start_controllers()
    lab.start_scheduler()
    lab.start_kubelets(start_s=0.5, stop_s=0.2)
    wait_until(lambda: lab.list("PodDisruptionBudget")[0]["status"]["disruptionsAllowed"] == 1, "the controllers")


def environment(binary: Path, lab: Lab, home: Path) -> dict[str, str]:
    """A user's, who has `rehome` on the path and no cluster but the lab."""
    return {"PATH": f"{binary.parent}:{os.environ['PATH']}", "HOME": str(home), "KUBECONFIG": str(lab.kubeconfig)}


@dataclass
class Stage:
    lab: Lab
    rehome: Served

    def environment(self, home: Path) -> dict[str, str]:
        return environment(self.rehome.binary, self.lab, home)
