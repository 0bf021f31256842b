"""Time every intent and every read, through the library, gRPC and the command line, and print Markdown tables.

    python3 bench/speed
    python3 bench/speed --postgres URL --timed-descheduler PATH --kube-scheduler --trace DIR

It builds Rehome, and clusters from a fresh seed. A peer that is not given is not run. docs/performance.md has the method.
"""

from __future__ import annotations

import argparse
import json
import random
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

sys.path.insert(1, str(Path(__file__).resolve().parents[1]))
sys.path.insert(1, str(Path(__file__).resolve().parents[2] / "lab"))

import peers
import planning
import shapes
import storage
import tracecluster
from dumps import Dump, dump
from rig import Rig

ROOT = Path(__file__).resolve().parents[2]
PARTS = ("library", "grpc", "commands", "files", "latency", "shapes", "writes", "queries", "descheduler", "scheduler")


def build() -> dict[str, Path]:
    words = ["cargo", "build", "--release", "--bin=rehome", "--bench=probe", "--message-format=json-render-diagnostics"]
    messages = map(json.loads, subprocess.run(words, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout.splitlines())
    return {each["target"]["name"]: Path(each["executable"]) for each in messages if each.get("executable")}


def measure(args: argparse.Namespace, rig: Rig, folder: Path) -> None:
    def shaped(shape: str, size: int) -> Dump:
        return dump(folder, f"{shape}, {size:,}", partial(shapes.SHAPES[shape], args.seed, size))

    sized = [dump(folder, f"{size:,} nodes", partial(shapes.ordinary, args.seed, size)) for size in sorted(args.sizes)]
    trace = [dump(folder, "trace", partial(tracecluster.build, args.trace, args.seed, None))] if args.trace else []
    for part in args.parts:
        match part:
            case "library" | "grpc" | "commands":
                getattr(planning, part)(rig, sized + trace)
            case "files":
                planning.files(rig, [each for each in sized if len(each.nodes) >= 1000])
            case "latency":
                planning.latency(rig, sized[-1])
            case "shapes":
                planning.library(rig, [shaped(shape, args.shape_size) for shape in shapes.SHAPES])
            case "writes" if args.postgres:
                storage.writes(rig, sized[0], args.postgres)
            case "queries":
                storage.queries(rig, sized[0], args.postgres)
            case "descheduler" if args.timed_descheduler:
                peers.descheduler(rig, sized, args.timed_descheduler)
            case "scheduler" if args.kube_scheduler:
                peers.scheduler(rig, args.seed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--sizes", nargs="+", type=int, default=[100, 1000, 5000], help="numbers of nodes")
    parser.add_argument("--shape-size", type=int, default=1000, help="the size of the shapes that break indexes")
    parser.add_argument("--seed", type=int, default=random.randrange(1000, 1_000_000))
    parser.add_argument("--seconds", type=float, default=0.3, help="how long each measurement is repeated for")
    parser.add_argument("--keep", type=Path, help="a folder in which clusters are kept for later runs of the same seed")
    parser.add_argument("--trace", type=Path, help="the folder that lab/tracecluster.py reads")
    parser.add_argument("--postgres", metavar="URL", help="a server on which to make databases; needs psql and pgbench")
    parser.add_argument("--timed-descheduler", type=Path, help="the descheduler, changed as docs/performance.md says")
    parser.add_argument("--kube-scheduler", action="store_true", help="compare preemption with the lab's scheduler")
    parser.add_argument("--binaries", type=Path, help="a folder that holds `rehome` and `probe`, so that none is built")
    args = parser.parse_args()
    built = {name: args.binaries / name for name in ("rehome", "probe")} if args.binaries else build()
    print(f"Seed {args.seed}.\n", flush=True)
    with tempfile.TemporaryDirectory() as scratch, subprocess.Popen(
            [built["probe"]], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as probe:
        folder = (args.keep or Path(scratch)) / str(args.seed)
        folder.mkdir(parents=True, exist_ok=True)
        measure(args, Rig(built["rehome"], probe, args.seconds), folder)


if __name__ == "__main__":
    main()
