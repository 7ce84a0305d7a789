"""The ways to declare a rule for one of MindSpore's primitives, or to correct one of its functions.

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

from ...compat import bprops, compiles, hidden, ir, rules, source, substitutes, tensors
from ...compat.tracing import TraceTime
from ...spec import HALVES, Extent, Function, Spec, Variable, described, is_dynamic, with_extents

Attributes = dict[str, Any]
# (attributes, the operands as Specs and constants, the result) -> the bprop for them
Plan = Callable[[Attributes, tuple, Any], Function]

# Among the attributes, if the rule is for an eager call.
IS_EAGER = "ms_ops_is_eager"
# The function that stands for each backward kernel, by name.
DECOMPOSITIONS: dict[str, Function] = {}


class Replaces(NamedTuple):
    """Says that a rule takes the place of a built-in one, and what is the matter with that."""

    # Built-in rules differ by device, and most could be compared only on a CPU.
    devices: tuple[str, ...]
    # The lowest order at which the built-in rule may be silently wrong. None if it only raises.
    wrong_from: int | None = 2
    # Whether that holds of one call.
    is_affected: Callable[[ir.Node], bool] = bool
    # Given an eager call's result and operands: whether its first derivative needs our rule.
    when_eager: Callable[..., Any] | None = None

    def wrong(
        self,
        order: int | None,
        when: Callable[[ir.Node], bool] = bool,
        when_eager: Callable[..., Any] = lambda *_: True,
    ) -> Replaces:
        return Replaces(self.devices, order, when, when_eager if order == 1 else None)


class Correction(NamedTuple):
    """A derivative that MindSpore gets wrong. Both modes, the audit and the docs read these."""

    fault: str
    order: int
    # For a primitive: its Replaces and its Plan. For a function: the function and ours.
    replaced: Any
    ours: Function


CORRECTIONS: dict[str, Correction] = {}
ON_CPU, ON_ASCEND = Replaces(("CPU",)), Replaces(("Ascend",))
EVERYWHERE = Replaces(("CPU", "Ascend", "GPU"))
REPLACED: dict[str, Replaces] = {}


class _RulePlanner(TraceTime):
    def __init__(self, label: str, plan: Plan, attributes: Attributes | None) -> None:
        super().__init__(label)
        self.plan, self.given = plan, attributes

    def when_traced(self, *specs: Any) -> Function:
        return self.plan(self.given, specs[:-1], specs[-1])  # type: ignore[arg-type]

    def __call__(self, *given: Any) -> Function:
        """PyNative mode asks for a rule where the user's own bprop calls a backward kernel."""
        return self.when_traced(*map(described, given))


def _names(count: int) -> list[str]:
    return [f"a{number}" for number in range(count)]


def _planned(label: str, count: int, plan: Plan, attributes: Attributes | None) -> Function:
    given = ", ".join(_names(count))
    return source.function(
        [*_names(count), "out", "dout"],
        f"return planner({given}, out)({given}, out, dout)",
        planner=_RulePlanner(label, plan, attributes),
    )


def _declare(
    name: str,
    count: int,
    plan: Plan,
    needs_attributes: bool,
    fault: str | None,
    replaces: Replaces | None = None,
) -> None:
    def getter(attributes: Attributes | None) -> Function | None:
        if attributes is not None or not needs_attributes:
            return _planned(f"ms_ops_rule_{name}", count, plan, attributes)
        label, node, may_try_again = hidden.ask(name)
        if node:
            return _planned(label, count, plan, node.attributes)
        # One operand too many has the compiler show the node.
        return _planned(label, count + 1, plan, None) if may_try_again else None

    if replaces:
        REPLACED[name] = replaces
    if replaces and replaces.when_eager:
        CORRECTIONS[name] = Correction(inspect.cleandoc(str(fault)), 1, replaces, plan)
    bprops.register(name, getter, replaces.devices if replaces else ())


def _parameters(function: Function) -> tuple[list[str], list[str]]:
    """The positional ones, which are the operands, and the keyword-only ones: the attributes."""
    parameters = inspect.signature(function).parameters.values()
    return tuple(  # type: ignore[return-value]
        [p.name for p in parameters if (p.kind == p.KEYWORD_ONLY) == named]
        for named in (False, True)
    )


def _varies(operand: Any) -> bool:
    """Whether an operand is known only when the graph runs."""
    is_varying = isinstance(operand, (Spec, Variable))
    return is_varying or (isinstance(operand, tuple) and any(map(_varies, operand)))


def _bprop(
    operands: Sequence[Any], gradients: dict[int, str], *lines: str, **helpers: Any
) -> Function:
    """Operands with no entry in ``gradients`` get zeros.

    MindSpore wants an item for each constant too, and never reads it, so that is the constant.
    """

    def zeros(name: str, operand: Any) -> str:
        if isinstance(operand, Spec):
            maker = "no_gradient" if operand.dtype in tensors.ZEROS_LIKE_DTYPES else "zeros_like"
            return f"{maker}({name})"
        if isinstance(operand, tuple) and _varies(operand):
            return source.as_tuple(zeros(f"{name}[{n}]", x) for n, x in enumerate(operand))
        return "0" if isinstance(operand, Variable) else name

    results = (gradients.get(n) or zeros(f"a{n}", operand) for n, operand in enumerate(operands))
    return source.function(
        [*_names(len(operands)), "out", "dout"],
        *lines,
        f"return {source.as_tuple(results)}",
        no_gradient=tensors.no_gradient,
        zeros_like=tensors.zeros_like,
        shape_of=tensors.shape_of,
        **helpers,
    )


def _of_shape_calc(_: Attributes | None) -> Function:
    """Under dynamic shapes, the built-in rules find their axes with this. Most give it two."""
    label, node, _may_try_again = hidden.ask("ShapeCalc")
    is_known = node and compiles.is_our_gradient()
    count = len(node.attributes["only_depend_shape"]) if node and is_known else 2
    return _planned(label, count, lambda _, operands, out: _bprop(operands, {}), None)


bprops.register("ShapeCalc", _of_shape_calc)


def linear(name: str, adjoint: Function, **options: Any) -> None:
    """A kernel that is linear in its operand ``dy``, and has no gradient in any other.

    ``adjoint`` takes the kernel's operands, and ``attributes`` if it names that. It returns the
    adjoint operator, and then what that takes after the cotangent: operands, or constants.
    """
    parameters, attribute_names = _parameters(adjoint)

    def plan(attributes: Attributes, operands: tuple, _: Any) -> Function:
        seen = [
            with_extents(x, f"a{n}") if isinstance(x, Spec) else x for n, x in enumerate(operands)
        ]
        operator, *others = adjoint(*seen, **dict.fromkeys(attribute_names, attributes))
        variables = {id(x): f"a{n}" for n, x in enumerate(seen) if _varies(x)}
        constants: dict[str, Any] = {}

        def expression(item: Any) -> str:
            if id(item) in variables or isinstance(item, Extent):
                return variables.get(id(item)) or item.source
            if isinstance(item, tuple) and any(isinstance(n, Extent) for n in item):
                return source.as_tuple(map(expression, item))
            name = f"c{len(constants)}"
            constants[name] = item
            return name

        given = ", ".join(["dout", *map(expression, others)])
        gradient = {parameters.index("dy"): f"operator({given})"}
        return _bprop(operands, gradient, operator=operator, **constants)

    _declare(name, len(parameters), plan, bool(attribute_names), None, **options)


def derived(function: Function, operands: tuple, result: Any, **keywords: Any) -> Function:
    """The bprop of a kernel that gives ``result``, by differentiating ``function`` in its place."""
    positions = [n for n, operand in enumerate(operands) if isinstance(operand, Spec)]
    # Sizes that are known only at run time are passed on, like the tensors.
    passed = positions + [n for n, x in enumerate(operands) if n not in positions and _varies(x)]
    helpers = {f"a{n}": x for n, x in enumerate(operands) if n not in passed}
    given = [
        f"cast(a{n}, wide)" if n in positions and x.dtype in HALVES else f"a{n}"
        for n, x in enumerate(operands)
    ]
    is_tuple = not isinstance(result, Spec)
    specs = result if is_tuple else (result,)
    # A kernel may leave empty a result that nobody asked for.
    kept = [n for n, spec in enumerate(specs) if math.prod(spec.shape)]
    cotangents = [f"dout[{n}]" if is_tuple else "dout" for n in kept]
    parts = (
        f"cast(reshape({f'found[{n}]' if is_tuple else 'found'}, shapes[{at}]), dtypes[{n}])"
        for at, n in enumerate(kept)
    )
    kernel = source.function(
        [*(f"a{n}" for n in passed), "shapes"],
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
    is_static = not is_dynamic(*(spec.shape for spec in specs))
    shapes = (
        str(tuple(specs[n].shape for n in kept))
        if is_static
        else source.as_tuple(f"shape_of({x})" for x in cotangents)
    )
    # MindSpore would leave out the gradient of a constant tensor.
    variables = "".join(f"mutable(a{n}), " if n in positions else f"a{n}, " for n in passed)
    return _bprop(
        operands,
        {n: f"found[{number}]" for number, n in enumerate(positions)},
        f"found = pullback({variables}{shapes}, {source.as_tuple(cotangents)})",
        pullback=rules.pullback_in_graph(kernel, len(passed) + 1),
        mutable=ms.mutable,
    )


def decomposition(*names: str, **options: Any) -> Callable[[Function], Function]:
    """Decorates a backward kernel that is written in simple operators. Autodiff does the rest."""

    def declare(function: Function) -> Function:
        parameters, attribute_names = _parameters(function)

        def plan(attributes: Attributes, operands: tuple, result: Any) -> Function:
            keywords = {key: attributes[key] for key in attribute_names}
            return derived(function, operands, result, **keywords)

        for name in names:
            DECOMPOSITIONS[name] = function
            _declare(
                name, len(parameters), plan, bool(attribute_names), function.__doc__, **options
            )
        return function

    return declare


def _declare_bprop(
    names: Sequence[str], declared: Function, make: Function, options: dict[str, Any]
) -> Function:
    """``make(specs, keywords)`` returns a bprop, and the keywords to call it with."""
    parameters, wanted = _parameters(declared)
    variables = dict(zip(parameters, _names(parameters.index("out"))))
    given = ", ".join(variables.values())

    def plan(name: str, attributes: Attributes, operands: tuple, result: Any) -> Function:
        known = {**(attributes or {}), "name": name, "attributes": attributes}
        if "backward" in wanted:
            known["backward"] = kernel(f"{name}Grad", attributes)
        bprop, keywords = make((*operands, result), {x: known[x] for x in wanted if x in known})
        read = [variables.get(x, x) for x in _parameters(bprop)[0]]
        return source.function(
            [given, "out", "dout"],
            f"found = bprop({', '.join([*read, *(f'{key}={key}' for key in keywords)])})",
            f"return found + zeros({given}, out, dout)[len(found):]",
            bprop=bprop,
            zeros=_bprop(operands, {}),
            **keywords,
        )

    for name in names:
        own, needs_attributes = functools.partial(plan, name), bool({*wanted} - {"name"})
        _declare(name, len(variables), own, needs_attributes, declared.__doc__, **options)
    return declared


def custom_bprop(*names: str, **options: Any) -> Callable[[Function], Function]:
    """Decorates ``bprop(*operands, out, dout)``, which gives the gradients of leading operands.

    The rest get zeros. By keyword it may take the primitive's ``name``, its ``attributes`` or any
    one of them, and ``backward``: the kernel named ``<name>Grad``, with those attributes.

    With ``replaces``, the rule serves every graph of the process, so at first order it must give
    what the built-in rule does, for dynamic shapes too.
    """
    return lambda bprop: _declare_bprop(names, bprop, lambda _, known: (bprop, known), options)


def planned_bprop(*names: str, **options: Any) -> Callable[[Function], Function]:
    """As ``custom_bprop``, for ``make(*operands, out)``, which sees Specs and constants.

    It returns a bprop that names only those of the operands, ``out`` and ``dout`` that it reads.
    """
    return lambda make: _declare_bprop(
        names, make, lambda specs, known: (make(*specs, **known), {}), options
    )


def instead_of(*names: str, order: int = 1) -> Callable[[Function], Function]:
    """Decorates what our gradients call in place of a function that MindSpore writes in Python.

    It gets that function as ``stock``, and then each of its arguments, and gives the same values.
    For a Cell it is a ``construct``. From ``order`` on, the function's own derivative is wrong
    somewhere, as the docstring says.
    """

    def declare(ours: Function) -> Function:
        for name in names:
            if function := substitutes.function_named(name):
                substitutes.declare(function, ours)
                fault = inspect.cleandoc(str(ours.__doc__))
                CORRECTIONS[name] = Correction(fault, order, function, ours)
        return ours

    return declare


def kernel(name: str, attributes: Attributes, **changes: Any) -> Any:
    """The primitive ``name``, with the attributes of the operator that it belongs to."""
    if not attributes.get(IS_EAGER):
        return bprops.with_attributes(name, {**attributes, **changes})
    primitive = ops.Primitive(name)
    for key, value in {**attributes, **changes}.items():
        primitive.add_prim_attr(key, value)
    return primitive
