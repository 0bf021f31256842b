"""A new user, who types a page's commands in order, in a folder that holds only `examples/` and `deploy/`.

Every command must succeed, or exit 3 for a plan that falls short. A `console` block must print what it shows, where `...`
stands for any text. A plan that is carried out must succeed and move a pod. Every host is the reader's own, on loopback.
"""

from __future__ import annotations

import json
import re
import secrets
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from kubelab import Lab, Objects, wait_until
from stage import ROOT, environment, restore

BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$|(?<=\n\n)((?:^    [^\n]*\n)+)", re.MULTILINE | re.DOTALL)
# Of a block with one of these, the `rehome` commands are only parsed. test_examples.py builds the examples, and
# tests/operations covers the compose file, the chart and backups. The last is a diagram.
OUT_OF_REACH = re.compile(r"^(docker|helm|pg_dump|pip|buf|python3) |^cargo run --example|▶", re.MULTILINE)
# These change the shell, so they come before each later command.
SETTING = re.compile(r"\w+=\S+$|\w+\(\) |.*\bexport ")
CARRIES_OUT = re.compile(r"rehome (watch |.* --(execute|wait)\b)")
# The scripts that the pages leave to the reader.
SCRIPTS = {"replace-node": f'exec "{sys.executable}" "{ROOT}/lab/replace_node.py" "$LAB" "$1"',
           "remove-node": 'exec kubectl delete node "$1"'}


def blocks(page: Path) -> Iterator[tuple[str, str]]:
    for language, fenced, indented in BLOCK.findall(page.read_text()):
        yield (language, fenced) if fenced else ("sh", re.sub(r"(?m)^    ", "", indented))


def commands(script: str) -> list[str]:
    """One a line, without comments. The binary under test stands in for cargo."""
    script = re.sub(r"\\\n|(?<=\|)\n", " ", script).replace("cargo run --release --", "rehome")
    return [re.sub(r"\s+# .*", "", line) for line in script.splitlines() if line and line != "cargo test"]


@dataclass
class Reader:
    binary: Path
    lab: Lab
    home: Path
    terminals: ExitStack
    objects: Objects = field(default_factory=list)
    port: int = 0  # until the page's server has taken a free one
    settings: list[str] = field(default_factory=list)
    plan: str = "ID"
    is_restored: bool = False
    has_agent: bool = False

    def follow(self, page: Path, first: Sequence[str] = ()) -> None:
        self.run_block(first)
        for language, text in blocks(page):
            if language == "console":
                for command, shown in re.findall(r"(?ms)^\$ (.*?[^\\|])\n(.*?)(?=^\$ |\Z)", text):
                    pattern = ".*".join(re.escape(part.strip()) for part in shown.split("..."))
                    printed = self.run(command)
                    assert re.fullmatch(pattern, printed.strip(), re.DOTALL), f"{command}\n{printed}"
            elif language == "sh" and OUT_OF_REACH.search(text):
                for command in commands(text):
                    if command.startswith("rehome "):
                        self.run(f"{command} --help")
            elif language == "sh":
                self.run_block(commands(text))
            elif text.startswith("callers:"):
                text = text.replace("TOKEN", (self.home / "token").read_text().strip(), 1)
                (self.home / "access.yaml").write_text(re.sub("TOKEN", lambda _: secrets.token_hex(24), text))

    def run_block(self, block: Sequence[str]) -> None:
        """A block starts from the shop's cluster, until the page has an agent. From then on the page is one story."""
        if block and not self.is_restored and not self.has_agent:
            restore(self.lab, self.objects)
            shutil.rmtree(self.home / ".local", ignore_errors=True)  # the local database
            self.is_restored = True
        for command in block:
            if SETTING.match(command):
                self.settings.append(command)
            elif re.match(r"rehome (serve|agent)\b", command):
                self.start(command)
            else:
                self.run(command)

    def localize(self, text: str) -> str:
        text = text.replace("rehome.example.com", "localhost").replace("0.0.0.0", "127.0.0.1")
        return re.sub(r"\bID\b", self.plan, text.replace(":50051", f":{self.port}").replace("YOUR-NODE", "worker-1"))

    def spawn(self, command: str, log: Path) -> subprocess.Popen[bytes]:
        script = self.localize("\n".join([*self.settings, command]))
        variables = environment(self.binary, self.lab, self.home) | {
            "KUBECONFIG": str(self.home / ".kubeconfig"), "LAB": str(self.lab.home),
            "REHOME_LISTEN": f"127.0.0.1:{self.port}"}
        with log.open("w") as out:
            process = subprocess.Popen(["bash", "-e", "-o", "pipefail", "-c", script], cwd=self.home, env=variables,
                                       stdin=subprocess.DEVNULL, stdout=out, stderr=out)
        self.terminals.enter_context(process)
        self.terminals.callback(process.kill)
        return process

    def attempt(self, command: str) -> tuple[int, str]:
        log = self.home / ".printed"
        try:
            return self.spawn(command, log).wait(300), log.read_text()
        except subprocess.TimeoutExpired:
            raise AssertionError(f"{command} does not end:\n{log.read_text()}") from None

    def run(self, command: str) -> str:
        status, printed = self.attempt(command)
        assert status in (0, 3), f"{command}\n{printed}"
        if plan := re.search(r"(?m)^Plan ([0-9a-f-]{36})$", printed):
            self.plan = plan[1]
        if CARRIES_OUT.match(command):
            self.is_restored = False
            assert re.search(r"succeeded, with [1-9]", printed), f"{command}\n{printed}"
        return printed

    def start(self, command: str) -> None:
        """Leaves the server or the agent running, once it can be used."""
        role = command.split()[1]
        log = self.home / f".{role}.log"
        process = self.spawn(f"exec {command}", log)
        credentials = " --server-ca ca.crt --token-file token" if "ca.crt" in command else ""

        def is_ready() -> bool:
            assert process.poll() is None, f"{command}\n{log.read_text()}"
            if listening := re.search(r"listening on \S+:(\d+)\n", log.read_text()):
                self.port = int(listening[1])
            if not self.port:
                return False
            status, printed = self.attempt(f"rehome clusters --server localhost:50051{credentials}")
            return status == 0 and (role == "serve" or bool(re.search(r"(?m)^prod .*  current$", printed)))

        wait_until(is_ready, command)
        self.has_agent |= role == "agent"


@contextmanager
def reading(binary: Path, lab: Lab, home: Path) -> Iterator[Reader]:
    for folder in ("examples", "deploy"):
        shutil.copytree(ROOT / folder, home / folder)
    for name, script in SCRIPTS.items():
        (home / name).write_text(f"#!/bin/sh\n{script}\n")
        (home / name).chmod(0o755)
    kubeconfig = json.loads(lab.kubeconfig.read_text())
    kubeconfig["contexts"].append({**kubeconfig["contexts"][0], "name": "staging"})
    (home / ".kubeconfig").write_text(json.dumps(kubeconfig))
    with ExitStack() as terminals:
        yield Reader(binary, lab, home, terminals)
