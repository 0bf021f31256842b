"""What the tests of Rehome as its users meet it share: the built command, and a small live cluster."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

import pytest

from kubelab import Lab
from served import served
from stage import Stage, restore


@pytest.fixture(scope="session")
def binary() -> Path:
    return Path(os.environ.get("REHOME_TEST_BINARY", Path(__file__).parents[2] / "target/debug/rehome")).resolve(strict=True)


@pytest.fixture(scope="session")
def lab(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Lab]:
    lab = Lab(tmp_path_factory.mktemp("lab"))
    try:
        lab.up()
        yield lab
    finally:
        lab.down()


@pytest.fixture
def stage(binary: Path, lab: Lab) -> Iterator[Stage]:
    restore(lab)
    with served(binary, lab) as rehome:
        yield Stage(lab, rehome)
