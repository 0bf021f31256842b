"""Follows the README and each page of docs/ as a new user would, on a real control plane. See reader.py for how."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

import pytest
import yaml  # type: ignore[import-untyped, unused-ignore]

import shop
from kubelab import Lab, wait_until
from reader import Reader, blocks, reading
from stage import ROOT

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
SERVER_AND_AGENT = ["rehome serve", "rehome agent --server localhost:50051 --cluster prod"]
# What a page says must be running already.
RUNNING = {"api.md": SERVER_AND_AGENT[:1], "rebalance.md": SERVER_AND_AGENT}
# What a page needs beyond the shop's cluster for its plans to move something.
OBJECTS = {
    "rebalance.md": shop.deployment("shop", "cart", ["worker-3"] * 3, shop.pod_spec("100m")),
    "schedulers.md": [shop.pending("ml", "train-0", shop.pod_spec("4", priority=1000, preemptionPolicy="Never"))],
}


@pytest.fixture(scope="module", autouse=True)
def descheduler_policy(lab: Lab) -> None:
    policy = {"metadata": {"name": "descheduler-policy-configmap"},
              "data": {"policy.yaml": (ROOT / "examples/policy.yaml").read_text()}}
    wait_until(lambda: lab.call("POST", "/api/v1/namespaces/kube-system/configmaps", policy)[0] in (201, 409),
               "the descheduler's ConfigMap")


@pytest.fixture
def reader(binary: Path, lab: Lab, tmp_path: Path) -> Iterator[Reader]:
    with reading(binary, lab, tmp_path) as reader:
        yield reader


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_its_commands_work(page: Path, reader: Reader) -> None:
    reader.objects = OBJECTS.get(page.name, [])
    reader.follow(page, RUNNING.get(page.name, []))


def test_kube_scheduler_calls_the_extender_as_the_pages_set_it_up(reader: Reader) -> None:
    reader.follow(DOCS / "security.md")
    text = next(text for language, text in blocks(DOCS / "schedulers.md") if language == "yaml")
    config = yaml.safe_load(reader.localize(text).replace("/etc/rehome", str(reader.home)))
    # No replacement is then scheduled, and so the drain does not end, unless Rehome answers.
    config["extenders"][0]["ignorable"] = False
    reader.lab.start_scheduler(config)
    reader.run("rehome plan drain worker-1 --cluster prod --execute"
               " --server localhost:50051 --server-ca ca.crt --token-file token")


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
