"""Each of MindSpore's public calls on floats has two right derivatives, or is listed."""

import random
import re
from pathlib import Path

import mindspore as ms
import pytest

import ms_ops

from .. import api_calls, api_derivatives
from ..helpers import ROOT

BY_EXAMPLE = "By its own example."
on_2_10 = pytest.mark.skipif(not ms.__version__.startswith("2.10."), reason="the lists are of 2.10")


def rows_of(name):
    lines = (Path(__file__).parents[1] / name).read_text(encoding="utf-8").splitlines()
    return [[part.strip() for part in line.split("|")] for line in lines if line[0] != "#"]


def names_by_reason():
    text = (Path(__file__).parents[1] / "api_names.txt").read_text(encoding="utf-8")
    sections = re.findall(r"^# (.*)\n([^#]*)", text, re.M)
    return {reason: names.split() for reason, names in sections}


EXTRA = rows_of("api_extra_calls.txt")
CALLS = [*names_by_reason()[BY_EXAMPLE], *(call for _, call in EXTRA)]
LIMITS = {
    (call, mode): outcome
    for call, modes, outcome in rows_of("api_limits.txt")
    for mode in modes.split()
}
PAIRS = [(call, mode) for call in CALLS for mode in ("pynative", "graph")]
SAMPLE = set(random.Random(0).sample(PAIRS, 12))


@on_2_10
def test_each_public_name_is_swept_or_has_a_reason():
    listed = {name for names in names_by_reason().values() for name in names}
    listed.update(name for names, _ in EXTRA for name in names.split())
    assert set(api_calls.public_names()) - listed == set()


def outcome_of(faults):
    raised = [order for order, _, matter in faults if matter.startswith("raises")]
    # A wrong number before an error is a fault all the same.
    wrong = [(point, matter) for _, point, matter in faults if not matter.startswith("raises")]
    if wrong:
        kind = "nan" if all(matter.startswith("is nan") for _, matter in wrong) else "kink"
        return " ".join([kind, *dict(wrong)])
    return f"raises {min(raised)}" if raised else None


@on_2_10
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("call", "mode"),
    [pytest.param(*pair, marks=[pytest.mark.exhaustive] * (pair not in SAMPLE)) for pair in PAIRS],
    indirect=["mode"],
)
def test_two_derivatives(call, mode):
    chosen = ms.get_context("mode")
    ms.set_context(mode=ms.PYNATIVE_MODE, pynative_synchronize=True)
    example = api_calls.call_of(call)
    ms.set_context(mode=chosen)
    faults = list(api_derivatives.faults(example, ms_ops.grad))
    assert outcome_of(faults) == LIMITS.get((call, mode)), faults


@pytest.mark.parametrize("call", ["ops.selu", "ops.norm"])
def test_the_sweep_finds_mindspores_own_faults(call):
    faults = api_derivatives.faults(api_calls.call_of(call), ms.grad)
    assert any(order == 1 and matter.startswith("is") for order, _, matter in faults)


def test_the_docs_give_the_counts():
    def count(*outcomes):
        return len({call for (call, _), outcome in LIMITS.items() if outcome.startswith(outcomes)})

    text = " ".join((ROOT / "docs" / "layers.md").read_text(encoding="utf-8").split())
    assert (
        f"Of those {len(CALLS)} calls, {count('raises 1')} raise at first order in one mode or "
        f"both, {count('raises 2')} at second order, and {count('nan')} give NaN"
    ) in text
    assert count("raises 2", "nan") <= 0.03 * (len(CALLS) - count("raises 1"))
