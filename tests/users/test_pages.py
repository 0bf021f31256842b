"""The web pages, in Chromium. REHOME_TEST_SCREENSHOTS names a folder to keep pictures of them in."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest
from playwright.sync_api import Browser, Locator, Page, expect, sync_playwright

import shop
from kubelab import Object, Objects
from served import CLUSTER
from stage import ROOT, Stage

PATIENCE_MS = 120_000
MARKUP = "</td><img src=x onerror=alert(1)><script>alert(2)</script>\"'&amp;"

INTENTS = {
    "Drain": "plan drain -l topology.kubernetes.io/zone=zone-a --partial",
    "Drain rolling": "plan drain -l pool=old --max-unavailable 1 --afterwards replaced",
    "Rebalance": f"plan rebalance --policy {ROOT}/bench/policies/everything.yaml --steer",
    "Consolidate": "plan consolidate --allow-running-jobs",
    "Preempt": "plan preempt ml/train",
    "Scale-down": "plan scale-down deploy/shop/web --replicas 1",
    "Taints": "plan taints worker-1 NODE --add maintenance:NoExecute",
    "Pressure": "plan pressure NODE --signal memory",
    "Shutdown": "shutdown NODE --grace-period 1m --critical-grace-period 20s",
}


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium") or "chromium")


@pytest.fixture
def page(browser: Browser) -> Iterator[Page]:
    """It fails its test if it logs an error, opens a dialog, or fetches from anywhere else."""
    page, faults = browser.new_page(viewport={"width": 1200, "height": 800}), []
    page.set_default_timeout(PATIENCE_MS)
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error.message))
    page.on("dialog", lambda dialog: faults.append(dialog.message))
    page.on("request", lambda it: None if it.is_navigation_request() or "/progress" in it.url else faults.append(it.url))
    yield page
    page.close()
    assert faults == []


@pytest.fixture(scope="module")
def generated() -> Objects:
    items = json.loads(subprocess.check_output([sys.executable, ROOT / "lab/gencluster.py", "--nodes", "30"]))["items"]
    patient = shop.pod_spec("1", tolerations=[{"key": "maintenance", "operator": "Exists", "tolerationSeconds": 300}])
    urgent = shop.pod_spec("2", priority=1000, nodeSelector={"pool": "old"})
    return [*items, shop.node("worker-1", "old"), shop.node("worker-2", "old"),
            *shop.deployment("shop", "web", ["worker-1", "worker-2"] * 3, patient), shop.pending("ml", "train", urgent)]


def open_plan(page: Page, binary: Path, folder: Path, items: Objects, words: list[str]) -> Object:
    """Opens the plan's `-o html`, and returns its `-o json`."""
    (folder / "cluster.json").write_text(json.dumps({"kind": "List", "items": items}))
    for form in ("html", "json"):
        with (folder / f"plan.{form}").open("w") as out:
            command = [str(binary), *words, "--snapshot", "cluster.json", "--now", "2027-01-01T00:00:00Z", "-o", form]
            assert subprocess.run(command, cwd=folder, env={}, stdout=out, check=False).returncode in (0, 3)
    page.goto((folder / "plan.html").as_uri())
    return dict(json.loads((folder / "plan.json").read_text())["plan"])


def section(page: Page, name: str) -> Locator:
    return page.get_by_role("region", name=name, exact=True)


def look(page: Page, name: str) -> None:
    """Checks that the page follows the colour scheme, and fits its window."""
    backgrounds = set()
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        if folder := os.environ.get("REHOME_TEST_SCREENSHOTS"):
            page.screenshot(path=f"{folder}/{name}-{scheme}.png", full_page=True)
    assert len(backgrounds) == 2
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.parametrize("intent", INTENTS)
def test_a_plan_of_each_intent(page: Page, binary: Path, tmp_path: Path, generated: Objects, intent: str) -> None:
    node = next(item["metadata"]["name"] for item in generated if item["kind"] == "Node")
    plan = open_plan(page, binary, tmp_path, generated, INTENTS[intent].replace("NODE", node).split())
    summary = plan["summary"]
    expect(page.locator("h1")).to_have_text(f"{intent.split()[0]} plan")
    expect(page.locator("h1 + p")).to_have_text(summary["headline"])
    assert section(page, "Pods" if intent == "Shutdown" else "Evictions").locator("tbody tr").count() == summary["evictions"]
    if intent == "Shutdown":
        assert section(page, "Timeline").locator("rect").count() == len(plan["bands"])
    else:
        assert sum(int(count or 0) for count in page.locator(".heat").all_text_contents()) == summary["evictions"]
        drawn = section(page, "Node load").locator("td.name").all_text_contents()
        assert set(drawn) >= {it["node"] for it in plan["nodeLoads"]}
    if summary.get("blockers"):
        expect(page.locator("h2").first).to_have_text("Blockers")
        assert page.get_by_text("To clear it:").count() == page.locator("article").count() > 0
    look(page, intent.lower().replace(" ", "-"))


def test_markup_in_names_and_labels_stays_text(page: Page, binary: Path, tmp_path: Path) -> None:
    picky = shop.deployment("shop", "picky", [MARKUP], shop.pod_spec("1", nodeSelector={"disk": MARKUP}))
    plain = shop.deployment(MARKUP, MARKUP, [MARKUP], shop.pod_spec("1"))
    items = [shop.node(MARKUP, MARKUP), shop.node("other"), *picky, *plain]
    open_plan(page, binary, tmp_path, items, ["plan", "drain", MARKUP, "--partial"])
    for name in ("Blockers", "Timeline", "Node load", "Evictions"):
        expect(section(page, name)).to_contain_text(MARKUP)
    expect(section(page, "Blockers")).to_contain_text(f"node selector disk={MARKUP}")
    assert page.locator("img, script").count() == 0
    look(page, "markup")


def test_five_thousand_nodes_stay_short_and_open_by_keyboard(page: Page, binary: Path, tmp_path: Path) -> None:
    names = [f"node-{number:04}" for number in range(5000)]
    items = [shop.node(name, "old" if at < 2500 else "new") for at, name in enumerate(names)]
    for first in range(0, 2500, 100):
        items += shop.deployment("shop", f"app{first}", names[first:first + 100], shop.pod_spec("3"))
    plan = open_plan(page, binary, tmp_path, items, ["plan", "drain", "-l", "pool=old"])
    assert len(plan["nodeLoads"]) == 5000
    shown = page.locator("tbody tr:not(details tr)")
    assert shown.count() < 150
    look(page, "large")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("details[open] tbody tr").last).to_be_visible()


def test_served_pages_follow_a_plan_and_search_its_trail(page: Page, stage: Stage) -> None:
    plan = stage.rehome.run("plan", "drain", "worker-1")["plan"]
    page.goto(f"http://{stage.rehome.address}/")
    expect(page.get_by_role("row").nth(1)).to_contain_text("current")
    look(page, "clusters")
    page.get_by_role("link", name=CLUSTER, exact=True).press("Enter")
    expect(page.locator("h1")).to_have_text("Plans")
    look(page, "plans")
    page.locator(f"a[href$='{plan['id']}']").press("Enter")
    progress = section(page, "Progress")
    expect(progress).to_contain_text("Nobody has approved")

    stage.rehome.run("budgets", "--cluster", CLUSTER, "--pause")
    subprocess.run([stage.rehome.binary, "approve", plan["id"], "--server", stage.rehome.address], check=True)
    expect(progress).to_contain_text("0 of 2")
    look(page, "paused")
    stage.rehome.run("budgets", "--cluster", CLUSTER, "--resume")
    expect(progress).to_contain_text("succeeded")
    expect(progress).to_contain_text("2 of 2")

    page.get_by_role("link", name="This plan's audit trail").press("Enter")
    expect(page.locator("h1")).to_have_text("Audit trail")
    look(page, "audit")
    page.get_by_label("Pod").fill("shop/web-0")
    page.get_by_label("Event").fill("evicted")
    page.keyboard.press("Enter")
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.locator("tbody tr")).to_contain_text("worker-1")
    page.get_by_label("Since").fill(MARKUP)
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("since: expected a time")
    expect(page.get_by_label("Since")).to_have_value(MARKUP)
