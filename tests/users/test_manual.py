"""Runs the commands of the README and of docs/, each page in a folder of its own that holds only `examples/`.

A `console` block must print what it shows, where `...` stands for any text. Of the other blocks, every `rehome` command
must parse. Each command that needs only the lab is then run, less `--execute`, which tests/live covers.
"""

from __future__ import annotations

import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

from served import CLUSTER, served
from stage import ROOT, Stage

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$|(?<=\n\n)((?:^    [^\n]*\n)+)", re.MULTILINE | re.DOTALL)
RUN = re.compile(r"(rehome |kubectl (get|rehome|cluster-info) |grpcurl |\{ echo |ln -s )")
# These run until they are stopped, or name a host, a context or a plan that only the reader has.
ONLY_PARSED = re.compile(r"rehome (serve|agent)\b|example\.com:|\bID\b|--context|--database|--token-file|/proxy/")


def blocks(page: Path) -> Iterator[tuple[str, str]]:
    for language, fenced, indented in BLOCK.findall(page.read_text()):
        yield (language, fenced) if fenced else ("sh", re.sub(r"(?m)^    ", "", indented))


def commands(script: str) -> list[str]:
    """One a line, with the variables that the script sets before it."""
    lines = [re.sub(r"\s+# .*", "", line) for line in re.sub(r"\\\n|(?<=\|)\n", " ", script).splitlines()]
    settings = "".join(f"{line}; " for line in lines if re.fullmatch(r"[a-z_]+=\S+", line))
    return [settings + line for line in lines if RUN.match(line)]


@pytest.fixture(scope="module")
def still(running: Stage) -> Iterator[Stage]:
    """With a server of its own, as the pages set budgets."""
    running.reset()
    with served(running.rehome.binary, running.lab) as rehome:
        yield Stage(running.lab, rehome)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_its_commands_work(page: Path, still: Stage, tmp_path: Path) -> None:
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    shutil.copy(ROOT / "examples/policy.yaml", tmp_path)
    (tmp_path / "bin").mkdir()
    environment = still.environment(tmp_path)
    environment["PATH"] += f":{tmp_path}/bin"

    def run(command: str) -> subprocess.CompletedProcess[str]:
        command = re.sub(r"(127\.0\.0\.1|localhost):50051", still.rehome.address, command).replace("YOUR-NODE", "worker-1")
        server = {"REHOME_SERVER": still.rehome.address} if "--cluster prod" in command else {}
        command = command.replace("--cluster prod", f"--cluster {CLUSTER}").replace('"prod"', f'"{CLUSTER}"')
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", command], cwd=tmp_path, env=environment | server, text=True,
            stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=300, check=False)
        assert done.returncode in (0, 3), f"{command}\n{done.stdout}"
        return done

    for language, text in blocks(page):
        for command, shown in re.findall(r"(?ms)^\$ (.*?[^\\|])\n(.*?)(?=^\$ |\Z)", text if language == "console" else ""):
            pattern = ".*".join(re.escape(part.strip()) for part in shown.split("..."))
            printed = run(command).stdout
            assert re.fullmatch(pattern, printed.strip(), re.DOTALL), f"{command}\n{printed}"
        for command in commands(text if language == "sh" else ""):
            if command.startswith("rehome "):
                words = shlex.split(re.split(r" [|>] ", command)[0])
                run(shlex.join([*words, "--help"]))
            if not ONLY_PARSED.search(command):
                run(re.sub(r" --execute| --approve| --then ('[^']*'|\S+)", "", command))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_its_links_lead_somewhere(page: Path) -> None:
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", linked.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], target


def test_the_readme_lists_every_page() -> None:
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def test_every_reason_code_is_explained() -> None:
    codes = set(re.findall(r"REASON_CODE_(\w+) =", (ROOT / "proto/rehome/v1/reason.proto").read_text())) - {"UNSPECIFIED"}
    assert set(re.findall(r"(?m)^\| `([A-Z_]+)`", (ROOT / "docs/reasons.md").read_text())) == codes
