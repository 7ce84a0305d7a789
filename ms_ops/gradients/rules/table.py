"""The three ways to declare a rule for one of MindSpore's primitives.

Each is planned when a graph is traced, from the Specs and constants of the operands. Older
primitives keep their constants as attributes, which MindSpore shows only if Python made them.
"""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Sequence
from typing import Any, Callable, NamedTuple

import mindspore as ms
from mindspore import ops

from ...compat import bprops, ir, loaded, source, tensors
from ...compat.tracing import TraceTime
from ...spec import HALVES, Function, Spec, described, is_dynamic

Attributes = dict[str, Any]
# (attributes, the operands as Specs and constants, the result) -> the bprop for them
Plan = Callable[[Attributes, tuple, Any], Function]

# The function that stands for each backward kernel, by name.
WRITTEN: dict[str, Function] = {}


class Replaces(NamedTuple):
    """Says that a rule takes the place of a built-in one, and what is the matter with that."""

    # Built-in rules differ by device, and most could be compared only on a CPU.
    devices: tuple[str, ...]
    # The lowest order at which the built-in rule may be silently wrong. None if it only raises.
    wrong_from: int | None = 2
    # Whether that holds of one call.
    is_affected: Callable[[ir.Node], bool] = bool

    def wrong(self, order: int | None, when: Callable[[ir.Node], bool] = bool) -> Replaces:
        return Replaces(self.devices, order, when)


ON_CPU, ON_ASCEND = Replaces(("CPU",)), Replaces(("Ascend",))
EVERYWHERE = Replaces(("CPU", "Ascend", "GPU"))
REPLACED: dict[str, Replaces] = {}

all_gradients = ops.GradOperation(get_all=True, sens_param=True)


class _Planner(TraceTime):
    def __init__(self, name: str, plan: Plan, attributes: Attributes | None) -> None:
        super().__init__(f"ms_ops_rule_{name}")
        self.plan, self.given = plan, attributes

    def when_traced(self, *specs: Any) -> Function:
        return self.plan(self.given, specs[:-1], specs[-1])  # type: ignore[arg-type]

    def __call__(self, *given: Any) -> Function:
        """PyNative mode asks for a rule where the user's own bprop calls a backward kernel."""
        return self.when_traced(*map(described, given))


def _names(count: int) -> list[str]:
    return [f"a{number}" for number in range(count)]


def _declare(
    name: str, count: int, plan: Plan, needs_attributes: bool, replaces: Replaces | None = None
) -> None:
    given = ", ".join(_names(count))

    def getter(attributes: Attributes | None) -> Function | None:
        if needs_attributes and attributes is None:
            return None
        return source.function(
            [*_names(count), "out", "dout"],
            f"return planner({given}, out)({given}, out, dout)",
            planner=_Planner(name, plan, attributes),
        )

    if replaces:
        REPLACED[name] = replaces
    bprops.register(name, getter, replaces.devices if replaces else ())


def _parameters(function: Function) -> tuple[list[str], list[str]]:
    """The positional ones, which are the operands, and the keyword-only ones: the attributes."""
    parameters = inspect.signature(function).parameters.values()
    return tuple(  # type: ignore[return-value]
        [p.name for p in parameters if (p.kind == p.KEYWORD_ONLY) == named]
        for named in (False, True)
    )


def _bprop(
    operands: Sequence[Any], gradients: dict[int, str], *lines: str, **helpers: Any
) -> Function:
    """Operands with no entry in ``gradients`` get zeros. A constant stands as its own gradient."""

    def zeros(number: int, operand: Any) -> str:
        if not isinstance(operand, Spec):
            return f"a{number}"
        maker = "no_gradient" if operand.dtype in tensors.ZEROS_LIKE_DTYPES else "zeros_like"
        return f"{maker}(a{number})"

    results = (gradients.get(n) or zeros(n, operand) for n, operand in enumerate(operands))
    return source.function(
        [*_names(len(operands)), "out", "dout"],
        *lines,
        f"return {source.as_tuple(results)}",
        no_gradient=tensors.no_gradient,
        zeros_like=tensors.zeros_like,
        **helpers,
    )


def linear(name: str, adjoint: Function, **options: Any) -> None:
    """A kernel that is linear in its operand ``dy``, and has no gradient in any other.

    ``adjoint`` takes the kernel's operands, and ``attributes`` if it names that. It returns the
    adjoint operator, and then what that takes after the cotangent: operands, or constants.
    """
    parameters, attribute_names = _parameters(adjoint)

    def plan(attributes: Attributes, operands: tuple, _: Any) -> Function:
        operator, *others = adjoint(*operands, **dict.fromkeys(attribute_names, attributes))
        variables = {id(x): f"a{n}" for n, x in enumerate(operands) if isinstance(x, Spec)}
        constants = {f"c{n}": x for n, x in enumerate(others) if id(x) not in variables}
        given = "".join(f", {variables.get(id(x), f'c{n}')}" for n, x in enumerate(others))
        gradient = {parameters.index("dy"): f"operator(dout{given})"}
        return _bprop(operands, gradient, operator=operator, **constants)

    _declare(name, len(parameters), plan, bool(attribute_names), **options)


def derived(function: Function, operands: tuple, result: Any, **keywords: Any) -> Function:
    """The bprop of a kernel that gives ``result``, by differentiating ``function`` in its place."""
    positions = [n for n, operand in enumerate(operands) if isinstance(operand, Spec)]
    variables = [f"a{n}" for n in positions]
    helpers = {f"a{n}": x for n, x in enumerate(operands) if n not in positions}
    given = [
        f"cast(a{n}, wide)" if n in positions and x.dtype in HALVES else f"a{n}"
        for n, x in enumerate(operands)
    ]
    is_tuple = not isinstance(result, Spec)
    specs = result if is_tuple else (result,)
    # A kernel may leave empty a result that nobody asked for.
    kept = [n for n, spec in enumerate(specs) if math.prod(spec.shape)]
    parts = []
    for n in kept:
        part = f"found[{n}]" if is_tuple else "found"
        part = part if is_dynamic(specs[n].shape) else f"reshape({part}, {specs[n].shape})"
        parts.append(f"cast({part}, dtypes[{n}])")
    kernel = source.function(
        variables,
        f"found = function({', '.join([*given, *(f'{key}={key}' for key in keywords)])})",
        f"return {source.as_tuple(parts)}",
        function=function,
        cast=tensors.cast,
        reshape=tensors.reshape,
        wide=ms.float32,
        dtypes=tuple(spec.dtype for spec in specs),
        **helpers,
        **keywords,
    )
    cotangents = source.as_tuple(f"dout[{n}]" if is_tuple else "dout" for n in kept)
    # MindSpore would leave out the gradient of a constant tensor.
    mutables = "".join(f"mutable({x}), " for x in variables)
    return _bprop(
        operands,
        {n: f"found[{number}]" for number, n in enumerate(positions)},
        f"found = differentiate(kernel)({mutables}{cotangents})",
        differentiate=all_gradients,
        mutable=ms.mutable,
        kernel=kernel,
    )


def written(*names: str, **options: Any) -> Callable[[Function], Function]:
    """Decorates a backward kernel that is written in simple operators. Autodiff does the rest."""

    def declare(function: Function) -> Function:
        parameters, attribute_names = _parameters(function)

        def plan(attributes: Attributes, operands: tuple, result: Any) -> Function:
            keywords = {key: attributes[key] for key in attribute_names}
            return derived(function, operands, result, **keywords)

        for name in names:
            WRITTEN[name] = function
            _declare(name, len(parameters), plan, bool(attribute_names), **options)
        return function

    return declare


def by_hand(*names: str, **options: Any) -> Callable[[Function], Function]:
    """Decorates ``make(*operands, out)``, which sees Specs and constants and returns a bprop.

    That returns the gradients of the leading operands, and the rest get zeros. ``make`` may also
    name ``name`` and ``attributes``. With ``replaces``, the rule serves every graph of the
    process, so at first order it must give what the built-in rule does, for dynamic shapes too.
    """

    def declare(make: Function) -> Function:
        parameters, wanted = _parameters(make)
        names_given = ", ".join(_names(len(parameters) - 1))

        def plan(
            name: str, attributes: Attributes | None, operands: tuple, result: Any
        ) -> Function:
            if attributes is None and "attributes" in wanted:
                first = result if isinstance(result, Spec) else result[0]
                attributes = loaded.attributes(name, (operands[0].shape, first.shape))
            # MindSpore's own rules make only PadV3, and that in its default mode.
            if attributes is None and "attributes" in wanted and name != "PadV3":
                raise RuntimeError(f"ms_ops cannot see the attributes that {name} needs here.")
            known = {"name": name, "attributes": attributes}
            return source.function(
                [names_given, "out", "dout"],
                f"found = bprop({names_given}, out, dout)",
                f"return found + zeros({names_given}, out, dout)[len(found):]",
                bprop=make(*operands, result, **{key: known[key] for key in wanted}),
                zeros=_bprop(operands, {}),
            )

        for name in names:
            _declare(name, len(parameters) - 1, functools.partial(plan, name), False, **options)
        return make

    return declare


def kernel(name: str, attributes: Attributes, **changes: Any) -> Any:
    """The primitive ``name``, with the attributes of the operator that it belongs to."""
    return bprops.with_attributes(name, {**attributes, **changes})
