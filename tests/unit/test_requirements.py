"""pip replaces a host's package only if a requirement rules its version out. `make test-oldest` tries the install."""

import importlib.metadata

import pytest
from packaging.requirements import Requirement

from tests.support import ROOT

REQUIRED = {each.name: each for each in map(Requirement, importlib.metadata.requires("gpudash")) if not each.marker}


@pytest.mark.parametrize("version", ["1.13.1", "2.10.0+cu128", "2.10.0a0+b558c986e8.nv25.11"])
def test_any_torch_will_do(version):
    assert REQUIRED["torch"].specifier.contains(version, prereleases=True)


def test_nothing_is_pinned_from_above_and_every_floor_admits_the_oldest_stack():
    assert {clause.operator for each in REQUIRED.values() for clause in each.specifier} == {">="}
    lines = (ROOT / "tests/stacks/oldest.txt").read_text().splitlines()
    pins = dict(line.replace("*", "0").split("==") for line in lines if not line.startswith("#"))
    assert [name for name in pins.keys() & REQUIRED.keys() if pins[name] not in REQUIRED[name].specifier] == []
