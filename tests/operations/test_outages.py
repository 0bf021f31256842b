"""What a deployment does when a part of it fails, on Postgres and a real control plane."""

from __future__ import annotations

import os
import subprocess
import time
import unittest
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import witness
from client import Client, Code, Refused
from fault_rig import CLUSTER, Rig, await_mirror, drain, ending
from kubelab import Lab, wait_until
from processes import REHOME, Postgres, Replica


class Outages(unittest.TestCase):
    lab: Lab

    @classmethod
    def setUpClass(cls) -> None:
        cls.lab = cls.enterClassContext(witness.running_lab(cls.enterClassContext(Rig()).home / "lab"))

    def setUp(self) -> None:
        witness.await_health(self.lab)
        for node in witness.NODES:
            self.lab.call("PATCH", f"/api/v1/nodes/{node}", {"spec": {"unschedulable": None}})
        self.rig = self.enterContext(Rig())

    def deploy(self, database: str) -> tuple[Replica, Client]:
        replica = self.rig.replica(database)
        client = self.rig.client(replica)
        self.rig.agent(self.lab)
        await_mirror(client)
        return replica, client

    def small_disk(self) -> Path:
        disk = self.rig.home / "disk"
        disk.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=128m,mode=711", "tmpfs", disk], check=True)
        self.rig.callback(lambda: subprocess.check_call(["umount", disk]))
        return disk

    def ride_out(self, database: str, fail: Callable[[], object], mend: Callable[[], object]) -> None:
        """A drain is under way when the database fails, and ends well after it is mended."""
        (replica, client), seen = self.deploy(database), witness.Witness(self.lab)
        client.insist("SetBudgets", cluster=CLUSTER, budgets={"in_flight": {"total": 1}})
        plan = drain(client, witness.busy_node(self.lab))
        client.insist("ApprovePlan", id=plan)
        wait_until(lambda: bool(seen.removed), "the first eviction")
        fail()
        # A full disk shows only once the room left within the database's files is used up.
        with self.assertRaises(Refused) as refusal:
            for _ in range(200):
                client.call("PlanEvictions", manifest=bulky_node(), drain={"nodes": ["n"]})
        self.assertEqual(refusal.exception.code, Code.UNAVAILABLE, refusal.exception)
        replica.await_readiness(503)
        health = [REHOME, "health", f"--server=127.0.0.1:{replica.port}"]
        wait_until(lambda: subprocess.run(health, capture_output=True).returncode == 1, "rehome health to fail", 60)
        self.assertEqual(replica.get("/healthz"), 200)
        time.sleep(2)
        mend()
        replica.await_readiness()
        self.assertEqual(ending(client, plan), "SUCCEEDED")
        seen.catch_up(self.lab)
        for kind in ("CLAIMED", "EVICTED"):
            events = client.all("ListAuditEvents", "events", kind=f"AUDIT_KIND_{kind}")
            self.assertEqual({event["pod"]["uid"] for event in events}, seen.removed)
        self.assertEqual(seen.most_down, 1)

    def test_postgres_away(self) -> None:
        postgres = self.rig.postgres
        self.ride_out(self.rig.database(postgres), postgres.kill, postgres.revive)

    def test_postgres_with_a_full_disk(self) -> None:
        disk = self.small_disk()
        postgres = Postgres(self.rig.home, disk)
        self.rig.callback(postgres.stop)

        def mend() -> None:
            (disk / "ballast").unlink()
            postgres.revive()  # It stops itself if it cannot write its log.

        self.ride_out(self.rig.database(postgres), lambda: fill(disk), mend)

    def test_sqlite_with_a_full_disk(self) -> None:
        disk = self.small_disk()
        self.ride_out(str(disk / "rehome.db"), lambda: fill(disk), (disk / "ballast").unlink)

    def test_database_connections_that_fall_silent_are_given_up(self) -> None:
        _, client = self.deploy(self.rig.database(self.rig.postgres))
        plan = drain(client, witness.busy_node(self.lab))
        client.insist("ApprovePlan", id=plan)

        def keep_reading(end: float) -> None:
            while time.time() < end:
                with suppress(Refused):
                    client.call("ListPlans", 2)

        # Every connection of the pool is in use when they fall silent.
        with ThreadPoolExecutor(32) as pool:
            pool.map(keep_reading, [time.time() + 3] * 32)
            time.sleep(2)
            self.rig.database_relays[0].silence()
        self.assertEqual(ending(client, plan), "SUCCEEDED")

    def test_any_replica_serves_any_call_and_the_agent_and_a_watcher_move_on_sigterm(self) -> None:
        first, client = self.deploy(self.rig.database(self.rig.postgres))
        second, third = (self.rig.client(self.rig.replica(self.rig.database(self.rig.postgres))) for _ in range(2))
        second.call("SetBudgets", cluster=CLUSTER, budgets={"paused": True})
        self.assertTrue(third.call("GetBudgets", cluster=CLUSTER)["budgets"]["paused"])
        plan = drain(second, witness.busy_node(self.lab))
        third.call("ApprovePlan", id=plan)
        watch = client.stream("WatchPlan", id=plan)
        next(watch)
        self.assertEqual(first.stop(), 0)
        with self.assertRaises(Refused) as refusal:
            list(watch)
        self.assertEqual(refusal.exception.code, Code.UNAVAILABLE)
        third.call("SetBudgets", cluster=CLUSTER, budgets={"paused": False})
        self.assertEqual(ending(second, plan), "SUCCEEDED")
        self.assertTrue(third.call("ReplayPlan", id=plan)["identical"])
        self.assertEqual(self.rig.agents[0].said().count("mirroring the cluster"), 1, "the agent lost its epoch")

    def test_the_mirror_catches_up_after_a_backup_is_restored_under_it(self) -> None:
        postgres, node = self.rig.postgres, witness.busy_node(self.lab)
        _, client = self.deploy(self.rig.database(postgres))
        backup = postgres.run("pg_dump", "--clean", "postgres")

        def is_labelled() -> bool:
            with suppress(Refused):
                return "plan" in client.call(
                    "PlanEvictions", cluster=CLUSTER, drain={"selector": "since=backup"}, dry_run=True
                )
            return False

        self.lab.call("PATCH", f"/api/v1/nodes/{node}", {"metadata": {"labels": {"since": "backup"}}})
        wait_until(is_labelled, "the label to be mirrored", 120)
        self.rig.replicas[0].stop()
        postgres.sql("postgres", backup)
        client = self.rig.client(self.rig.replica(self.rig.database(postgres)))
        wait_until(is_labelled, "the label to be mirrored again", 120)

    def test_one_bad_object_does_not_stop_the_mirror_and_plans_name_it(self) -> None:
        _, client = self.deploy(str(self.rig.home / "rehome.db"))
        version = {
            "name": "v1alpha1",
            "served": True,
            "storage": True,
            "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
        }
        definitions, name = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", "podgroups.scheduling.x-k8s.io"
        self.lab.call(
            "POST",
            definitions,
            {
                "metadata": {"name": name, "annotations": {"api-approved.kubernetes.io": "unapproved"}},
                "spec": {
                    "group": "scheduling.x-k8s.io",
                    "scope": "Namespaced",
                    "versions": [version],
                    "names": {"kind": "PodGroup", "plural": "podgroups"},
                },
            },
        )
        self.addCleanup(self.lab.call, "DELETE", f"{definitions}/{name}")
        groups = "/apis/scheduling.x-k8s.io/v1alpha1/namespaces/default/podgroups"
        bad = {
            "apiVersion": "scheduling.x-k8s.io/v1alpha1",
            "kind": "PodGroup",
            "metadata": {"name": "odd"},
            "spec": {"minMember": "many"},
        }
        wait_until(lambda: self.lab.call("POST", groups, bad)[0] == 201, "the kind to be served")
        # A new agent, as the running one looks for new kinds only once a minute.
        self.rig.agents[0].stop()
        self.rig.agent(self.lab)

        def is_named() -> bool:
            plan = client.insist("PlanEvictions", cluster=CLUSTER, drain={"nodes": [witness.busy_node(self.lab)]})["plan"]
            return any("default/odd could not be read" in warning["message"] for warning in plan.get("warnings", []))

        wait_until(is_named, "a plan to name the object", 120)
        plan = drain(client, witness.busy_node(self.lab))
        client.insist("ApprovePlan", id=plan)
        self.assertEqual(ending(client, plan), "SUCCEEDED")
        self.lab.call("PATCH", f"{groups}/odd", {"spec": {"minMember": 2}})
        wait_until(lambda: not is_named(), "the warning to go", 120)


def fill(disk: Path) -> None:
    with (disk / "ballast").open("wb", buffering=0) as ballast, suppress(OSError):
        while True:
            ballast.write(bytes(1 << 20))


def bulky_node() -> bytes:
    """A manifest that takes 100 KB of the database."""
    return f"{{apiVersion: v1, kind: Node, metadata: {{name: 'n', labels: {{a: x{os.urandom(100_000).hex()}}}}}}}".encode()
