"""Every release must open the databases in tests/stored, which earlier ones wrote, and go on from them.

Run as a script with a new folder's path, it writes those of this release there.
"""

from __future__ import annotations

import gzip
import json
import sqlite3
import sys
import unittest
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

from client import Client
from fault_rig import CLUSTER, Rig, await_mirror, drain, ending
from kubelab import Lab, Object, wait_until
from processes import ROOT
from witness import NODES, busy_node, running_lab

KEEP = ["--keep-plans=forever"]


def contents(client: Client) -> Object:
    plans = [client.call("GetPlan", id=record["id"]) for record in client.all("ListPlans", "plans")]
    return {
        "plans": plans,
        "events": client.all("ListAuditEvents", "events"),
        "budgets": client.call("GetBudgets", cluster=CLUSTER)["budgets"],
    }


def is_within(old: object, new: object) -> bool:
    """A later release may add fields."""
    if isinstance(old, dict) and isinstance(new, dict):
        return all(is_within(value, new.get(key)) for key, value in old.items())
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(is_within, old, new))
    return old == new


class Stored(unittest.TestCase):
    def check(self, rig: Rig, database: str, expected: Path) -> None:
        client, old = rig.client(rig.replica(database, KEEP)), json.loads(gzip.decompress(expected.read_bytes()))
        running = next(plan for plan in old["plans"] if plan["record"]["state"] == "PLAN_STATE_APPROVED")
        # It expires as soon as its cluster is loaded, if its time is over.
        del running["record"]["state"]
        new = contents(client)
        new["events"] = new["events"][-len(old["events"]) :]
        self.assertTrue(is_within(old, new), "the plans, the events or the budgets read differently")
        for plan in old["plans"]:
            # It need not be identical, as planning improves, but all that the plan saw must be read.
            client.call("ReplayPlan", id=plan["record"]["id"])
            if plan["record"].get("state") != "PLAN_STATE_PROPOSED":
                self.assertIn("progress", next(client.stream("WatchPlan", id=plan["record"]["id"])))
        client.call("SyncCluster", cluster=CLUSTER, agent="later")
        client.call("CancelPlan", id=running["record"]["id"])
        self.assertEqual(client.call("ListClusters")["clusters"][0]["nodes"], len(NODES))
        drain(client, NODES[0])

    def test_each_stored_database_opens(self) -> None:
        folders = sorted((ROOT / "tests/stored").glob("*/"))
        self.assertTrue(folders)
        for folder in folders:
            with self.subTest(folder.name), Rig() as rig:
                (rig.home / "rehome.db").write_bytes(gzip.decompress((folder / "sqlite.db.gz").read_bytes()))
                self.check(rig, str(rig.home / "rehome.db"), folder / "sqlite.json.gz")
                rig.postgres.sql("postgres", gzip.decompress((folder / "postgres.sql.gz").read_bytes()).decode())
                self.check(rig, rig.database(rig.postgres), folder / "postgres.json.gz")


def populate(rig: Rig, lab: Lab, database: str, sql: Callable[[str], str]) -> Object:
    """Plans of several intents and states, a checkpoint, and a run that is under way."""
    replica, agent = rig.replica(database, KEEP), rig.agent(lab)
    client = rig.client(replica)
    await_mirror(client)
    client.call(
        "SetBudgets",
        cluster=CLUSTER,
        budgets={"cooldown": "1s", "per_period": [{"period": "3600s", "caps": {"total": 500}}]},
    )
    client.call("PlanEvictions", manifest=(ROOT / "examples/cluster.json").read_bytes(), drain={"nodes": ["node-1"]})
    client.call(
        "PlanEvictions", cluster=CLUSTER, rebalance={"policy": (ROOT / "bench/policies/everything.yaml").read_text()}
    )
    client.call("PlanEvictions", cluster=CLUSTER, consolidate={})
    client.call("PlanEvictions", cluster=CLUSTER, scale_down={"workload": "replicaset/default/app-5", "replicas": 2})
    client.call("ShutdownPlan", cluster=CLUSTER, node=NODES[0], grace_period="30s")
    for _ in range(2):
        plan = drain(client, busy_node(lab))
        client.call("ApprovePlan", id=plan)
        ending(client, plan)
    sql("UPDATE clusters SET log_bytes = 1000000000")
    wait_until(lambda: sql("SELECT count(*) FROM checkpoints") != "0", "a checkpoint")
    client.call("CancelPlan", id=plan)
    ending(client, plan)
    client.call("SetBudgets", cluster=CLUSTER, budgets={"paused": True}, fields=["paused"])
    client.call("ApprovePlan", id=drain(client, busy_node(lab)))
    agent.stop()
    held = contents(client)
    replica.stop()
    return held


def store(folder: Path) -> None:
    def save(name: str, content: bytes) -> None:
        (folder / f"{name}.gz").write_bytes(gzip.compress(content, mtime=0))

    def in_sqlite(text: str) -> str:
        with closing(sqlite3.connect(file, timeout=60, isolation_level=None)) as connection:
            return "".join(str(row[0]) for row in connection.execute(text))

    folder.mkdir(parents=True)
    with Rig() as rig:
        lab, file, postgres = rig.enter_context(running_lab(rig.home / "lab")), rig.home / "rehome.db", rig.postgres
        save("sqlite.json", json.dumps(populate(rig, lab, str(file), in_sqlite)).encode())
        in_sqlite("VACUUM")
        save("sqlite.db", file.read_bytes())
        save(
            "postgres.json",
            json.dumps(populate(rig, lab, rig.database(postgres), partial(postgres.sql, "postgres"))).encode(),
        )
        save("postgres.sql", postgres.run("pg_dump", "--no-owner", "postgres").encode())


if __name__ == "__main__":
    store(Path(sys.argv[1]))
