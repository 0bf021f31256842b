"""Go past each of the server's default limits, under a cap on its memory and time. Use a release build.

Each try gets a new server. Exits 1 unless every one is refused by name, and the server then still plans.
"""

from __future__ import annotations

import re
import resource
import selectors
import socket
import sys
import time
import zlib
from collections.abc import Callable
from urllib.parse import unquote

from google.protobuf.wrappers_pb2 import BytesValue

from client import Client, Refused
from fault_rig import Rig
from processes import ROOT, Replica

MEMORY_CAP, TIME_CAP = 4 << 30, 60
GIB = 1 << 30
NODE = b'{"apiVersion":"v1","kind":"Node","metadata":{"name":"n"}}'
EXAMPLE = (ROOT / "examples/cluster.json").read_bytes()

Try = Callable[[Rig, Replica], str]


def ask(request: Callable[[], bytes]) -> Try:
    def send(rig: Rig, replica: Replica) -> str:
        try:
            list(rig.client(replica).send("PlanEvictions", request(), TIME_CAP))
        except Refused as refusal:
            return refusal.message
        return "it was accepted"

    return send


def plan(manifest: Callable[[], bytes] = lambda: EXAMPLE, **fields: object) -> Try:
    return ask(lambda: Client.encode("PlanEvictions", manifest(), **(fields or {"drain": {"nodes": ["n"]}})))


def nested_struct(depth: int) -> bytes:
    """A request with one object, whose only value is a list within a list, and so on."""

    def field(number: int, body: bytes) -> bytes:
        return bytes([number << 3 | 2]) + BytesValue(value=body).SerializeToString()[1:]

    value = b"\x08\x00"
    for _ in range(depth):
        value = field(6, field(1, value))
    return Client.encode("PlanEvictions", drain={"nodes": ["n"]}) + field(2, field(1, field(1, b"a") + field(2, value)))


def upload(
    rig: Rig, replica: Replica, size: int, body: bytes = b"", method: str = "rehome.v1.Planner/PlanEvictions"
) -> socket.socket:
    """Start a call whose message has this size. A body is sent as gzip; without one, the call stalls."""
    link = rig.enter_context(replica.connect())
    link.settimeout(TIME_CAP)
    link.sendall(
        f"POST /{method} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {rig.tokens['admin']}\r\n"
        f"Content-Type: application/grpc\r\ngrpc-encoding: gzip\r\nContent-Length: {size + 5}\r\n\r\n".encode()
        + bytes([bool(body)])
        + size.to_bytes(4)
        + body
    )
    return link


def refusal(links: list[socket.socket]) -> str:
    """The first that any of these calls gets."""
    with selectors.DefaultSelector() as waiting:
        for link in links:
            waiting.register(link, selectors.EVENT_READ, link)
        while ready := waiting.select(TIME_CAP):
            link = ready[0][0].data
            waiting.unregister(link)
            if found := re.search(r"grpc-message: (.*)\r", link.recv(4096).decode(errors="replace")):
                return unquote(found[1])
    return "no refusal came"


def bomb(rig: Rig, replica: Replica) -> str:
    """Two GiB of zeros. A block that has been flushed stands alone, so it can be repeated."""
    packer = zlib.compressobj(wbits=31)
    first, block = (packer.compress(bytes(1 << 20)) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    body = first + block * 2047
    return refusal([upload(rig, replica, len(body), body)])


def stalled(count: int, size: int, method: str = "rehome.v1.Planner/PlanEvictions") -> Try:
    return lambda rig, replica: refusal([upload(rig, replica, size, method=method) for _ in range(count)])


def flood(rig: Rig, replica: Replica) -> str:
    client, end = rig.client(replica), time.time() + TIME_CAP
    try:
        while time.time() < end:
            client.call("ListClusters")
    except Refused as error:
        return error.message
    return "no refusal came"


def aliases() -> bytes:
    levels = [f"a{level + 1}: &a{level + 1} [{', '.join([f'*a{level}'] * 10)}]" for level in range(12)]
    return "\n".join(["a0: &a0 x", *levels]).encode()


# What is tried: how, the words that the refusal must hold, and the server's flags.
TRIES: dict[str, tuple[Try, str, list[str]]] = {
    "a message of 1 GiB and a byte": (stalled(1, GIB + 1), "--max-message-size", []),
    "2 GiB of zeros as gzip": (bomb, "--max-message-size", []),
    "two uploads of 600 MiB": (stalled(2, 600 << 20), "--max-request-memory", []),
    "129 calls": (stalled(129, 1000), "--max-calls", []),
    "1,025 streams": (stalled(1025, 1000, "rehome.v1.Executor/WatchPlan"), "--max-streams", []),
    "calls without pause, at --max-rate 10": (flood, "--max-rate", ["--max-rate=10"]),
    "a stalled upload, at --max-call-time 2s": (stalled(1, 1000), "--max-call-time", ["--max-call-time=2s"]),
    "100,000,000 empty objects": (ask(lambda: b"\x12\x00" * 10**8), "limit of 4000000", []),
    "an object 10,000 deep": (ask(lambda: nested_struct(10_000)), "limit of 100", []),
    "a policy of 100 MiB": (plan(rebalance={"policy": "#" * (100 << 20)}), "limit", []),
    "a request_id of 1 MiB": (plan(drain={"nodes": ["n"]}, request_id="a" * (1 << 20)), "128 bytes", []),
    "JSON lists a million deep": (plan(lambda: b'{"kind":"List","items":[' * 10**6 + b"]}" * 10**6), "limit", []),
    "YAML a million deep": (plan(lambda: b"a: " + b"[" * 10**6 + b"]" * 10**6), "limit", []),
    "YAML aliases that expand to 10^12": (plan(aliases), "limit", []),
    "2,100,000 objects as a JSON list": (
        plan(lambda: b'{"kind":"List","items":[' + b",".join([NODE] * 2_100_000) + b"]}"),
        "limit of 2000000",
        [],
    ),
    "2,100,000 objects as YAML documents": (
        plan(lambda: b"---\napiVersion: v1\nkind: Node\nmetadata: {name: a}\n" * 2_100_000),
        "2000000",
        [],
    ),
}


def main() -> int:
    failed = False
    resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))
    for name, (attempt, words, flags) in TRIES.items():
        with Rig() as rig:
            replica = rig.replica(str(rig.home / "rehome.db"), flags, ["prlimit", f"--data={MEMORY_CAP}"])
            rig.client(replica)
            start = time.time()
            with Rig() as calls:
                calls.tokens = rig.tokens
                answer = attempt(calls, replica)
            took = time.time() - start
            holds = words in answer and took < TIME_CAP and replica.is_running()
            peak = replica.memory("VmHWM") if replica.is_running() else "?"
            if holds:
                time.sleep(1)
                rig.client(replica).call("PlanEvictions", manifest=EXAMPLE, drain={"nodes": ["node-1"]})
        print(f"{'ok  ' if holds else 'FAIL'} {name}: {took:.2f} s, peak {peak} MiB: {answer:.160}", flush=True)
        failed |= not holds
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
