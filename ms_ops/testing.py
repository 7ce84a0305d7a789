"""One call that tests everything that an operator must satisfy."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Callable

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

from .compat import source
from .compat.eager import recording_restored
from .compat.ir import compiled_nodes
from .diagnose import state
from .diagnose.check import check
from .diagnose.explanations import BY_DESIGN
from .diagnose.failures import headline
from .dispatch import Checks, choice
from .spec import FLOATS, HALVES, BackendError
from .trees import leaves, tree_map

__all__ = ["check_operator"]

_MODES = {"PYNATIVE_MODE": ms.PYNATIVE_MODE, "GRAPH_MODE": ms.GRAPH_MODE}
_FUNC_TYPES = {"native": "aot", "akg": "hybrid", "cann": "aot"}
# The error that is allowed, as a share of the largest value.
_TOLERANCES = {ms.float64: 1e-10, ms.float32: 1e-5, ms.float16: 2e-3, ms.bfloat16: 1.6e-2}
_PROPERTIES = {
    "host-call": "python callback",
    "out-of-graph": "python callback",
    "mode-mismatch": "modes",
}


def _as_tuple(result: Any) -> tuple:
    return tuple(result) if isinstance(result, (tuple, list)) else (result,)


class _WithShapes(nn.Cell):
    """The results, and the shapes that the compiler infers for them."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        super().__init__(auto_prefix=False)
        self.fn = fn

    def construct(self, *inputs: Tensor) -> tuple:
        results = _as_tuple(self.fn(*inputs))
        return results, [ops.shape(result) for result in results]


class _Cubed(nn.Cell):
    """Without this, a linear operator's higher derivatives would be zero whatever its rule."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        super().__init__(auto_prefix=False)
        self.fn = fn

    def construct(self, *inputs: Tensor) -> tuple:
        results = _as_tuple(self.fn(*inputs))
        return results + tuple([x * x * x for x in results if x.dtype in FLOATS])


def _value_failures(results: tuple, expected: Sequence[np.ndarray]) -> Iterator[tuple[str, str]]:
    if len(results) != len(expected):
        yield "shapes", f"there are {len(results)} results, and {len(expected)} are expected"
    for number, (result, wanted) in enumerate(zip(results, expected)):
        got = state.to_array(result)
        if got.shape != wanted.shape or (got.dtype.kind == "f") != (wanted.dtype.kind == "f"):
            yield (
                "shapes",
                f"result {number} is {got.dtype} {got.shape}, not {wanted.dtype} {wanted.shape}",
            )
            continue
        tolerance = _TOLERANCES.get(result.dtype, 0)
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0) if tolerance else 0
        close = (
            np.isclose(got, wanted, rtol=0, atol=tolerance * scale, equal_nan=True)
            if tolerance
            else got == wanted
        )
        if not close.all():
            at = tuple(np.argwhere(~close)[0].tolist())
            yield "values", f"result {number} at {at} is {got[at]}, not {wanted[at]}"


class _Trial:
    def __init__(self, fn: Callable[..., Any], inputs: Sequence[Tensor], order: int) -> None:
        self.fn, self.inputs, self.order = fn, inputs, order
        self.expected: list[np.ndarray] | None = None

    def copies(self) -> list[Tensor]:
        return [state.copy_of(x) for x in self.inputs]

    def runs_on(self, backend: str) -> bool:
        """Whether the compiled function holds a kernel of the back end, or for primitives, none."""
        ms.set_context(mode=ms.GRAPH_MODE)
        kinds = {node.func_type for node in compiled_nodes(_WithShapes(self.fn), self.copies())}
        if backend == "primitives":
            return kinds.isdisjoint(_FUNC_TYPES.values())
        on_its_device = (backend == "cann") == (ms.get_context("device_target") == "Ascend")
        return on_its_device and _FUNC_TYPES[backend] in kinds

    def is_kernel_alone(self) -> bool:
        ms.set_context(mode=ms.PYNATIVE_MODE)
        try:
            with choice.use_backend("primitives"):
                self.fn(*self.copies())
        except Exception as error:
            return isinstance(error, BackendError)
        return False

    def forward(self, mode: str) -> Iterator[tuple[str, str]]:
        ms.set_context(mode=_MODES[mode])
        inputs = self.copies()
        results, inferred = _WithShapes(self.fn)(*inputs)
        ms.set_context(mode=ms.PYNATIVE_MODE)
        arrays = [state.to_array(result) for result in results]
        if [array.shape for array in arrays] != list(map(tuple, inferred)):
            yield (
                "shapes",
                f"{inferred} are inferred, and the results have {[a.shape for a in arrays]}",
            )
        self.expected = self.expected or arrays
        yield from _value_failures(results, self.expected)
        for number, (used, original) in enumerate(zip(inputs, self.inputs)):
            if state.to_array(used).tobytes() != state.to_array(original).tobytes():
                yield "inputs unchanged", f"input {number} was written to"

    def derivatives(self) -> Iterator[tuple[str, str]]:
        report = check(_Cubed(self.fn), *self.copies(), order=self.order)
        for finding in report.findings:
            if BY_DESIGN not in finding.message:
                yield _PROPERTIES.get(finding.code, "derivatives"), finding.message


def _caught(steps: Iterator[tuple[str, str]]) -> list[tuple[str, str]]:
    found: list[tuple[str, str]] = []
    try:
        with recording_restored():
            found.extend(steps)
    except Exception as error:
        declared = "declared 'result'" in str(error)
        found.append(("shapes" if declared else "runs", headline(error, 2000)))
    return found


def _failures_on(trial: _Trial, backend: str, required: bool) -> Iterator[str]:
    with choice.default_backend(backend, binding=False):
        try:
            available = trial.runs_on(backend)
        except Exception:  # The runs below report it.
            available = True
        if not available and required:
            yield f"back end ({backend}): the compiled function does not run on it"
        if not available and (backend != "primitives" or trial.is_kernel_alone()):
            return
        for mode in _MODES:
            for name, text in _caught(trial.forward(mode)):
                yield f"{name} ({backend}, {mode}): {text}"
        for name, text in _caught(trial.derivatives()):
            yield f"{name} ({backend}): {text}"


def _as_array(x: Tensor) -> np.ndarray:
    return state.to_array(x.float() if x.dtype in HALVES else x)


def _of_tensors(fn: Callable[..., Any], inputs: Sequence[Any]) -> Callable[..., Any]:
    """``fn`` as a function of the tensors among its inputs."""
    variables: list[str] = []
    constants: dict[str, Any] = {}

    def written(item: Any) -> str:
        if isinstance(item, Tensor):
            variables.append(f"a{len(variables)}")
            return variables[-1]
        if isinstance(item, (tuple, list)) and leaves(item, Tensor):
            parts = "".join(f"{written(part)}, " for part in item)
            return f"[{parts}]" if isinstance(item, list) else f"({parts})"
        name = f"constant{len(constants)}"
        constants[name] = item
        return name

    line = f"return fn({', '.join(map(written, inputs))})"
    is_plain = all(isinstance(item, Tensor) for item in inputs)
    return fn if is_plain else source.function(variables, line, fn=fn, **constants)


def check_operator(
    fn: Callable[..., Any],
    *inputs: Any,
    reference: Callable[..., Any] | None = None,
    order: int = 2,
    backends: Sequence[str] | None = None,
) -> None:
    """Tests an operator in both modes, on each back end that has a kernel for it.

    It checks values, inferred shapes, derivatives, that the graph calls no Python, and that the
    inputs are unchanged.

    Args:
        fn: A function or Cell.
        *inputs: Its arguments: small tensors, lists of them, and constants. The tensors are
            copied, so a wrong kernel cannot change them.
        reference: The same function on NumPy arrays, where half types come as float32. Without
            it, every run must agree with that on ``primitives`` in PyNative mode.
        order: The highest order of derivative to check.
        backends: The back ends to test, each of which must run. By default, all that can.

    Raises:
        AssertionError: Lists each property that failed.

    Examples:
        >>> x = ms.Tensor([-1.0, 2.0])
        >>> ms_ops.testing.check_operator(ms_ops.relu, x, order=0, backends=["native"])
    """
    checks = Checks("check_operator")
    if not callable(fn):
        raise TypeError(checks.message("fn", "be a function or a Cell", repr(fn)))
    tensors = leaves(inputs, Tensor)
    if not tensors:
        kinds = [type(x).__name__ for x in inputs]
        raise TypeError(checks.message("inputs", "include a Tensor", kinds))
    names = sorted(choice.BACKENDS, key="primitives".__ne__)
    checks.require(
        backends is None or (len(backends) > 0 and set(backends) <= set(names)),
        "backends",
        f"be some of {names}",
        backends,
    )
    trial = _Trial(_of_tensors(fn, inputs), tensors, checks.integer("order", order, 0))
    with state.preserved():
        ms.set_context(mode=ms.PYNATIVE_MODE)
        if reference:
            arrays = tree_map(_as_array, inputs, Tensor)
            trial.expected = [np.asarray(array) for array in _as_tuple(reference(*arrays))]
        failures = [
            text for name in backends or names for text in _failures_on(trial, name, bool(backends))
        ]
    if failures:
        name = getattr(fn, "__name__", type(fn).__name__)
        raise AssertionError("\n  ".join([f"{name} fails {len(failures)} check(s):", *failures]))
