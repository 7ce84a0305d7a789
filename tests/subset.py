"""Picks the default run from the product of property, case, back end and mode."""

import re
import zlib

SEED = b"0"
# These run each case on each back end, because a case stands for a route or a backward rule.
EVERY_ROUTE = ("test_values_and_untouched_inputs", "test_derivatives")
LARGE_FORMS = ("stft", "istft", "spectrogram", "chamfer_distance", "complex_multiply")
# These compile several large graphs, so other properties bring each case to each back end and mode.
COSTLY = re.compile("vmap|jacrev|jacobians|jvp|dynamic_second|check_operator")


def table_meetings(name, given):
    case, backend, mode = given["case"], given["backend"], given.get("mode")
    met = {(name, case.op), (name, backend, mode), (name, given.get("level"), mode)}
    if not COSTLY.search(name):
        met.add((case.name, backend, mode))
    elif case.op not in LARGE_FORMS:
        met.add((COSTLY, case.op, backend))
    met |= {(given["device"], case.name)} if "device" in given else set()
    return met | ({(name, case.name, backend)} if name in EVERY_ROUTE else set())


def meetings(item):
    """What one test brings together. The subset keeps a test for each meeting in the product."""
    name, given = item.originalname, item.callspec.params
    if item.get_closest_marker("table"):
        return table_meetings(name, given)
    backend, mode = given["backend"], given["mode"]
    rest = re.sub(rf"\b({backend}|{mode})\b", "", item.callspec.id)
    pairs = (rest, backend), (rest, mode), (backend, mode)
    return {(item.path, name, *pair) for pair in pairs}


def is_in_a_product(item):
    given = item.callspec.params if hasattr(item, "callspec") else {}
    return item.get_closest_marker("table") or {"backend", "mode"} < given.keys()


def cost(item):
    given = item.callspec.params
    if given["backend"] != "primitives":
        return 0
    if not item.get_closest_marker("table"):
        return given["mode"] == "graph"
    return 2 * (given["case"].op in LARGE_FORMS) + bool(COSTLY.search(item.originalname))


def left_out(items):
    """Those tests of a product that a greedy cover, cheap ones first, does without."""
    product = sorted(
        filter(is_in_a_product, items),
        key=lambda item: (cost(item), zlib.crc32(SEED + item.name.encode())),
    )
    unmet = {item: meetings(item) for item in product}
    while any(unmet.values()):
        met = unmet.pop(max(unmet, key=lambda item: len(unmet[item])))
        for remaining in unmet.values():
            remaining -= met
    return list(unmet)
