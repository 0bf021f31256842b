"""The Go and the Python example, built from the protos and run against a real server and control plane."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from pathlib import Path

import shop
from kubelab import wait_until
from served import CLUSTER
from stage import ROOT, Stage


def copy_example(name: str, to: Path) -> Path:
    """With the protos where its instructions expect them."""
    shutil.copytree(ROOT / "proto", to / "proto")
    return Path(shutil.copytree(ROOT / "examples" / name, to / "examples" / name))


def test_the_fleet_manager_reboots_a_pool_one_node_at_a_time(stage: Stage, tmp_path: Path) -> None:
    source = copy_example("fleet-manager", tmp_path)
    subprocess.run(["buf", "generate"], cwd=source, check=True)
    # gRPC comes from Debian's golang-google-grpc-dev, which is a GOPATH and not a module.
    package = shutil.copytree(source, tmp_path / "go/src/example.com/fleet-manager")
    go = {**os.environ, "GO111MODULE": "off", "CGO_ENABLED": "0", "GOPATH": f"{tmp_path}/go:/usr/share/gocode"}
    assert subprocess.check_output(["gofmt", "-l", "main.go"], cwd=package) == b""
    subprocess.run(["go", "build", "-o", tmp_path / "fleet-manager"], cwd=package, env=go, check=True)

    # In place of a reboot: say what the node holds, and which nodes are out.
    look = 'echo "$0 holds [$(kubectl get pods -A -o name --field-selector spec.nodeName=$0)]' \
           ' and out is $(kubectl get nodes -o name --field-selector spec.unschedulable=true)"'
    flags = ["-server", stage.rehome.address, "-cluster", CLUSTER, "-selector", "pool=old"]
    done = subprocess.run([tmp_path / "fleet-manager", *flags, "--", "sh", "-c", look], env=stage.environment(tmp_path),
                          capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    for name in ("worker-1", "worker-2"):
        assert f"{name} holds [] and out is node/{name}\n" in done.stdout
    assert "PLAN_STATE_SUCCEEDED" in done.stdout
    assert not any(node["spec"].get("unschedulable") for node in stage.lab.list("Node"))


def test_the_scheduler_binds_one_pod_and_preempts_for_another(stage: Stage, tmp_path: Path) -> None:
    source = copy_example("scheduler", tmp_path)
    generate = next(line for line in (source / "scheduler.py").read_text().splitlines() if "grpc_tools.protoc" in line)
    subprocess.run(generate.replace("python", sys.executable, 1), shell=True, cwd=source, check=True)
    settings = ["[mypy]", "strict = True", "disallow_untyped_calls = False", "[mypy-rehome.*]", "ignore_errors = True"]
    (source / "mypy.ini").write_text("\n".join(settings))
    subprocess.run([sys.executable, "-m", "mypy", "scheduler.py"], cwd=source, check=True)
    stage.lab.stop("scheduler")
    stage.lab.start_scheduler({"extenders": [{
        "urlPrefix": f"http://{stage.rehome.address}/extender/{CLUSTER}", "filterVerb": "filter",
        "nodeCacheCapable": True}]})
    stage.lab.call("POST", "/apis/scheduling.k8s.io/v1/priorityclasses", {"metadata": {"name": "urgent"}, "value": 1000})
    for name, cpu in (("small", "100m"), ("whole-node", "4")):
        spec = shop.pod_spec(cpu, schedulerName="example", priorityClassName="urgent")
        assert stage.lab.call("POST", "/api/v1/namespaces/ml/pods", {"metadata": {"name": name}, "spec": spec})[0] == 201

    def homes() -> dict[str, str]:
        return {pod["metadata"]["name"]: pod["spec"].get("nodeName", "") for pod in stage.lab.list("Pod")}

    command = [sys.executable, "scheduler.py", "--server", stage.rehome.address, "--cluster", CLUSTER]
    with subprocess.Popen(command, cwd=source, env=stage.environment(tmp_path)) as scheduler:
        try:
            wait_until(lambda: all(homes()[name] for name in ("small", "whole-node")), "both pods to be bound", 120)
        finally:
            scheduler.kill()
    now = homes()
    assert [name for name, home in now.items() if home == now["whole-node"]] == ["whole-node"]
    assert sum(f"web-{ordinal}" not in now for ordinal in range(6)) == 1, "one victim is enough"
