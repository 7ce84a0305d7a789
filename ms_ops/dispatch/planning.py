"""Plans: ordinary Python that runs once for each shape, and returns the function that is run."""

from __future__ import annotations

import enum
import functools
import inspect
import itertools
import math
import weakref
from collections.abc import Sequence
from typing import Any, Callable

import numpy as np
from mindspore import Tensor
from mindspore.common import dtype as mstype

from .. import places
from ..compat import bytecode, forks, source
from ..compat.tracing import TraceTime
from ..spec import (
    Function,
    Spec,
    Variable,
    described,
    holds_tensors,
    with_extents,
)
from . import assembly, choice
from .op import Composite, Op

PLANS_PER_OPERATOR = 256

# The graph compiler evaluates the source of a default, so generated signatures all use this one.
_DEFAULT = "ms_ops: the default"
# Spares each eager call a constructor that is written in Python.
_new_spec = functools.partial(tuple.__new__, Spec)
_PLAIN = frozenset({int, bool, str, type(None), Spec, Variable})
_IMMUTABLE = (np.generic, enum.Enum, mstype.Type, str, bytes, int)
_planners: weakref.WeakSet[Planner] = weakref.WeakSet()


def _is_key(value: Any) -> bool:
    """Whether a plan made for ``value`` serves every equal value of its type."""
    if isinstance(value, (float, np.floating)):
        return value != 0 or math.copysign(1, value) > 0
    if type(value) is tuple:
        return all(type(item) is int for item in value)
    return type(value) in _PLAIN or isinstance(value, _IMMUTABLE)


def _with_short_traceback(function: Function) -> Function:
    def run(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        except Exception as error:
            places.shorten_traceback(error)
            raise

    return run


class Planner(TraceTime):
    """Decorates ``plan(*arguments, request)``, which checks a call and returns its function.

    The plan sees each tensor as a Spec, and the last argument, the back end, as a Request.
    """

    def __init__(
        self, plan: Callable[..., Function], name: str | None = None, may_flush: bool = False
    ) -> None:
        super().__init__(f"ms_ops_{name or plan.__name__}")

        def build(fields: tuple, item_types: tuple, *arguments: Any) -> Function:
            forks.require_usable_process(name or plan.__name__)
            request = choice.request_from(fields)
            function = plan(*arguments, request)
            if not request.target.eager:
                return function
            return bytecode.uncaptured(_with_short_traceback(function))

        self.build = build
        # Whether the plans depend on Target.flush_subnormals.
        self.may_flush = may_flush
        self.cached = functools.lru_cache(PLANS_PER_OPERATOR, typed=True)(build)
        _planners.add(self)

    def when_traced(self, *arguments: Any) -> Function:
        return self._find(False, *arguments)

    @bytecode.uncaptured
    def __call__(self, *arguments: Any) -> Function:
        try:
            return self._find(True, *arguments)
        except Exception as error:
            places.shorten_traceback(error)
            raise

    def _find(self, eager: bool, *given: Any) -> Function:
        *arguments, backend = given
        cacheable = backend is None or type(backend) is str
        item_types: tuple = ()
        for position, value in enumerate(arguments):
            if type(value) in _PLAIN:
                continue
            if isinstance(value, Tensor):
                arguments[position] = _new_spec((value.shape, value.dtype))
            elif isinstance(value, (tuple, list)):
                if any(isinstance(item, Tensor) for item in value):
                    value = described(value)
                arguments[position] = tuple(value)
                # (7.0,) equals (7,) as a key, and must not find its plan.
                types = tuple(map(type, value))
                item_types += types
                cacheable &= _PLAIN.issuperset(types) or all(map(_is_key, value))
            else:
                cacheable &= _is_key(value)
        fields = choice.request_fields(backend, eager, self.may_flush)
        return (self.cached if cacheable else self.build)(fields, item_types, *arguments)


def _forget_plans() -> None:
    for planner in _planners:
        planner.cached.cache_clear()


forks.on_unusable_child.append(_forget_plans)


def _checked_parameters(name: str, declaration: Any) -> list[inspect.Parameter]:
    if not inspect.isfunction(declaration):
        raise TypeError(f"For 'operator', the 'declaration' must be a function, but got {name}.")
    parameters = list(inspect.signature(declaration).parameters.values())
    for parameter in parameters:
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise TypeError(f"For '{name}', each parameter must have a name, but got {parameter}.")
    return parameters


def _is_default(value: Any) -> bool:
    return isinstance(value, str) and value == _DEFAULT


def _with_defaults(
    function: Function, parameters: Sequence[inspect.Parameter], values: Sequence[Any]
) -> Function:
    """Hands ``function`` the real default of each argument that the call left out."""
    defaults = {
        f"default{n}": parameters[n].default for n, v in enumerate(values) if _is_default(v)
    }
    if not defaults:
        return function
    variables = [f"a{n}" for n in range(len(values))]
    given = (f"default{n}" if _is_default(v) else f"a{n}" for n, v in enumerate(values))
    return source.function(
        variables, f"return function({', '.join(given)})", function=function, **defaults
    )


def _front(name: str, parameters: Sequence[inspect.Parameter], planner: Planner) -> Any:
    """The function that users call. It is compiled too, so it is written out with a fixed arity."""

    def written(keyword_only: bool) -> list[str]:
        return [
            p.name if p.default is p.empty else f"{p.name}={_DEFAULT!r}"
            for p in parameters
            if (p.kind == p.KEYWORD_ONLY) == keyword_only
        ]

    names = "".join(f"{parameter.name}, " for parameter in parameters)
    signature = ", ".join([*written(False), "*", *written(True), "backend=None"])
    # MindSpore's amp rewriter inlines a function, without its closure, unless it holds a def.
    definition = f"""def {name}({signature}):
    def never_inlined():
        return None
    return ms_ops_plan({names}backend)({names})"""
    return source.define(definition, name, {"ms_ops_plan": planner})


def operator(declaration: Callable[..., Op | Composite]) -> Any:
    """Makes an operator of a function that returns an :class:`Op`.

    The function is ordinary Python, and runs once for each set of shapes, dtypes and constants.
    It sees each tensor as a :class:`Spec`. If it has a parameter ``backend``, that is the name
    to give to the operators that it calls.

    Returns:
        A function of the same arguments and a keyword-only ``backend``, for any mode.

    Examples:
        >>> @ms_ops.operator
        ... def scale(x, factor):
        ...     def forward(x):
        ...         return x * factor
        ...     def backward(x, out, dout):
        ...         return (scale(dout, factor),)
        ...     return ms_ops.Op(result=x, primitives=forward, backward=backward)
        >>> ms.grad(scale)(ms.Tensor([1.0, 2.0]), 3).tolist()
        [3.0, 3.0]
    """
    return _operator(declaration, may_flush=False)


def flushing_operator(declaration: Callable[..., Op | Composite]) -> Any:
    """An operator whose form depends on ``flush_subnormals``, which others need not read."""
    return _operator(declaration, may_flush=True)


def _operator(declaration: Callable[..., Op | Composite], may_flush: bool) -> Any:
    name = getattr(declaration, "__name__", repr(declaration)).lstrip("_")
    declared = _checked_parameters(name, declaration)
    is_users = not declaration.__module__.startswith("ms_ops.")
    # Errors call `stft__step`, a part of one of the package's operators, by the name `stft`.
    name = name if is_users else name.partition("__")[0]
    # The caller does not give these. Only the package's own declarations get their Target.
    supplied = {p.name for p in declared} & ({"backend"} if is_users else {"target"})
    parameters = [p for p in declared if p.name not in supplied]
    positional = [p.name for p in parameters if p.kind == p.POSITIONAL_ONLY]

    def bind(values: Sequence[Any]) -> tuple[assembly.Declare, dict[str, Any]]:
        # Each tensor of a list is a variable of its own.
        variables = (f"a{number}" for number in itertools.count())
        arguments = {}
        for parameter, value in zip(parameters, values):
            if holds_tensors(value):
                value = tuple(with_extents(item, next(variables)) for item in value)
            else:
                value = with_extents(value, next(variables))
            arguments[parameter.name] = parameter.default if _is_default(value) else value

        def declare(request: choice.Request) -> Op | Composite:
            known = {"backend": request.name, "target": request.target}
            named = {**arguments, **{key: known[key] for key in supplied}}
            try:
                return declaration(*[named.pop(name) for name in positional], **named)
            except (TypeError, ValueError, AttributeError) as error:
                if len(error.args) == 1 and not str(error).startswith("For '"):
                    error.args = (f"For '{name}', {error} (called with {arguments})",)
                raise

        return declare, arguments

    def plan(*given: Any) -> Function:
        function = assembly.assemble(name, *bind(given[:-1]), given[-1], is_users)
        return _with_defaults(function, parameters, given[:-1])

    def backend_for(request: choice.Request, *values: Any) -> str:
        return assembly.choose(name, *bind(values), request)[0]

    planner = Planner(plan, name, may_flush)
    front = _front(name if name.isidentifier() else "operator", parameters, planner)
    # Not functools.wraps: the graph compiler would follow __wrapped__ to the declaration.
    for attribute in ("__module__", "__name__", "__qualname__", "__doc__"):
        setattr(front, attribute, getattr(declaration, attribute))
    backend = inspect.Parameter("backend", inspect.Parameter.KEYWORD_ONLY, default=None)
    shown = (p.replace(annotation=p.empty) for p in parameters)
    front.__signature__ = inspect.Signature([*shown, backend])
    if is_users:
        source.trace_each_call(front)
    front.declaration, front.planner, front.backend_for = declaration, planner, backend_for
    return front
