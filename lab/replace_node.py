#!/usr/bin/env python3
"""Stand in for a cloud provider: remove a node of a running lab, and have a fresh one like it join.

    rehome plan drain ... --afterwards replaced --execute --then "lab/replace_node.py LAB"
"""

from __future__ import annotations

import argparse

from gencluster import HOST
from kubelab import Lab


def replace(lab: Lab, name: str) -> None:
    old, fresh = lab.call("GET", f"/api/v1/nodes/{name}")[1], f"{name}-new"
    taints = [taint for taint in old["spec"].get("taints", []) if not taint["key"].startswith("rehome.io/")]
    node = {"metadata": {"name": fresh, "labels": {**old["metadata"]["labels"], HOST: fresh}},
            "spec": {"taints": taints}, "status": old["status"]}
    for code, answer in (lab.call("DELETE", f"/api/v1/nodes/{name}"), lab.call("POST", "/api/v1/nodes", node)):
        if code not in (200, 201):
            raise RuntimeError(f"replacing {name}: {answer}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("home")
    parser.add_argument("node")
    args = parser.parse_args()
    replace(Lab(args.home), args.node)


if __name__ == "__main__":
    main()
