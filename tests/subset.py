"""Picks the default run from the product of property, case, back end and mode."""

import zlib

SEED = b"0"
# These run each case on each back end, because a case stands for a route or a backward rule.
EVERY_ROUTE = ("test_values_and_untouched_inputs", "test_derivatives")
LARGE_FORMS = ("stft", "istft", "spectrogram", "chamfer_distance", "complex_multiply")


def meetings(item):
    """What one test brings together. The subset keeps a test for each meeting in the product."""
    name, given = item.originalname, item.callspec.params
    case, backend, mode = given["case"], given["backend"], given.get("mode")
    met = {(name, case.op), (case.name, backend, mode)}
    met |= {(name, backend, mode), (name, given.get("level"), mode)}
    met |= {(given["device"], case.name)} if "device" in given else set()
    return met | ({(name, case.name, backend)} if name in EVERY_ROUTE else set())


def is_slow_to_compile(item):
    given = item.callspec.params
    return given["backend"] == "primitives" and given["case"].op in LARGE_FORMS


def left_out(items):
    """Those of the table's tests that a greedy cover, in a seeded order, does without."""
    table = sorted(
        (item for item in items if item.get_closest_marker("table")),
        key=lambda item: zlib.crc32(SEED + item.name.encode()),
    )
    table.sort(key=is_slow_to_compile)
    unmet = {item: meetings(item) for item in table}
    while any(unmet.values()):
        met = unmet.pop(max(unmet, key=lambda item: len(unmet[item])))
        for remaining in unmet.values():
            remaining -= met
    return list(unmet)
