"""What the tests of Rehome as its users meet it share: the built command, and a small live cluster."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

import pytest

from stage import Stage, staged


@pytest.fixture(scope="session")
def binary() -> Path:
    return Path(os.environ.get("REHOME_TEST_BINARY", Path(__file__).parents[2] / "target/debug/rehome")).resolve(strict=True)


@pytest.fixture(scope="session")
def running(binary: Path, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Stage]:
    with staged(binary, tmp_path_factory.mktemp("stage")) as stage:
        yield stage


@pytest.fixture
def stage(running: Stage) -> Stage:
    """For a test that changes the cluster."""
    running.reset()
    return running
