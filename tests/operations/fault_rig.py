"""A deployment on loopback, with a relay on every connection."""

from __future__ import annotations

import json
import random
import secrets
import socket
import tempfile
import uuid
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from client import METHODS, Client
from kubelab import Lab, wait_until
from processes import REHOME, Postgres, Process, Replica, serve
from relay import Relay, dial

CLUSTER = "lab"
CALLERS = [f"caller-{number}" for number in range(8)]


class Rig(ExitStack):
    """Ends all that it has started when it is closed. Given a `home`, it leaves the logs there."""

    def __init__(self, home: Path | None = None) -> None:
        super().__init__()
        self.home = home or Path(self.enter_context(tempfile.TemporaryDirectory(prefix="rehome-")))
        self.home.mkdir(parents=True, exist_ok=True)
        self.home.chmod(0o711)
        self.replicas: list[Replica] = []
        self.agents: list[Process] = []
        self.database_relays: list[Relay] = []
        self.server_relays: list[Relay] = []
        self.kubernetes_relays: list[Relay] = []
        roles = {"admin": "administrator", "agent": "agent"} | dict.fromkeys(CALLERS, "approver")
        self.tokens = {name: secrets.token_hex(16) for name in roles}
        self.access = self.write(
            "access.json",
            json.dumps(
                {
                    "callers": [
                        {"name": name, "tokens": [self.tokens[name]], "grants": [{"role": role, "clusters": ["*"]}]}
                        for name, role in roles.items()
                    ]
                }
            ),
        )

    def write(self, name: str, text: str) -> Path:
        path = self.home / name
        path.touch(0o600)
        path.write_text(text)
        return path

    @cached_property
    def postgres(self) -> Postgres:
        postgres = Postgres(self.home)
        self.callback(postgres.stop)
        return postgres

    def relay(self, relay: Relay, among: list[Relay]) -> int:
        self.callback(relay.close)
        among.append(relay)
        return relay.port

    def database(self, postgres: Postgres, name: str = "postgres") -> str:
        """A URL with a relay of its own."""
        return f"postgres://rehome@127.0.0.1:{self.relay(Relay(postgres.connect), self.database_relays)}/{name}"

    def replica(self, database: str, flags: Sequence[str] = (), prefix: Sequence[str] = ()) -> Replica:
        command = [*prefix, *serve(database), f"--access={self.access}", *flags]
        replica = Replica(self.home / f"replica-{len(self.replicas)}.log", command)
        self.callback(replica.kill)
        self.replicas.append(replica)
        replica.await_readiness()
        return replica

    def _any_replica(self) -> socket.socket:
        return random.choice([each for each in self.replicas if each.is_running()] or self.replicas).connect()

    def balancer(self) -> int:
        """A port that leads to any replica that runs."""
        return self.relay(Relay(self._any_replica), self.server_relays)

    def client(self, replica: Replica | None = None, name: str = "admin") -> Client:
        if not METHODS:
            self._learn_methods()
        client = Client(replica.port if replica else self.balancer(), self.tokens[name])
        self.callback(client.channel.close)
        return client

    def _learn_methods(self) -> None:
        server = Replica(self.home / "reflection.log", serve(str(self.home / "reflection.db")))
        try:
            server.await_readiness()
            Client(server.port, "").learn_methods()
        finally:
            server.kill()

    def agent(self, lab: Lab) -> Process:
        config, name = json.loads(lab.kubeconfig.read_text()), f"agent-{len(self.agents)}"
        port = self.relay(Relay(lambda: dial(lab.state["api"])), self.kubernetes_relays)
        config["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{port}"
        agent = Process(
            self.home / f"{name}.log",
            [
                REHOME,
                "agent",
                f"--cluster={CLUSTER}",
                f"--server=127.0.0.1:{self.balancer()}",
                f"--token-file={self.write('agent.token', self.tokens['agent'])}",
            ],
            env={"KUBECONFIG": str(self.write(f"{name}.json", json.dumps(config)))},
        )
        self.callback(agent.kill)
        self.agents.append(agent)
        return agent


def await_mirror(client: Client) -> None:
    def is_current() -> bool:
        return any(not cluster.get("problem") for cluster in client.insist("ListClusters").get("clusters", []))

    wait_until(is_current, "the mirror to be current", 180)


def drain(client: Client, node: str) -> str:
    """Record a plan to drain a node of the mirror, and return its id."""
    answer = client.insist("PlanEvictions", cluster=CLUSTER, drain={"nodes": [node]}, request_id=str(uuid.uuid4()))
    return str(answer["plan"]["id"])


def ending(client: Client, plan: str) -> str:
    """Wait for an approved plan to end, and return its state."""
    return str(client.insist("WatchPlan", id=plan)["progress"]["state"]).removeprefix("PLAN_STATE_")
