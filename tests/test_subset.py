"""The default run meets all that the whole product does, pair by pair."""

import re

import pytest

from .cases import CASES
from .helpers import ROOT, run_python


def collected(*flags):
    files = (ROOT / "tests" / "ops" / name for name in ("test_table.py", "test_features.py"))
    done = run_python("-m", "pytest", "--collect-only", "-q", *files, *flags)
    names = "|".join(case.name for case in CASES)
    return [
        {
            "property": name,
            "case": case[1],
            "operator": case[1].partition("-")[0],
            "backend": case[2],
            "mode": "".join(re.findall("graph|pynative", given)),
        }
        for name, given in re.findall(r"::(\w+)\[(.*)\]", done.stdout)
        if (case := re.search(f"({names})-(native|primitives|akg)", given))
    ]


@pytest.mark.slow
def test_the_subset_covers_the_product():
    subset, product = collected(), collected("--all")
    assert 0 < len(subset) < len(product) / 2

    def assert_covered(*keys, only=None):
        some, every = (
            {tuple(t[key] for key in keys) for t in tests if only in (None, t["property"])}
            for tests in (subset, product)
        )
        assert some == every != set(), keys

    assert_covered("property", "operator")
    assert_covered("property", "backend", "mode")
    assert_covered("case", "backend", "mode")
    assert_covered("case", "backend", only="test_derivatives")
