"""Makes the function for one call: from its declaration, on the back end that is chosen."""

from __future__ import annotations

import dataclasses
import functools
import warnings
from collections.abc import Hashable
from contextvars import ContextVar
from typing import Any, Callable, NamedTuple

import mindspore as ms
from mindspore import ops

from ..backends import native, primitives
from ..backends.call import PlannedCall
from ..backends.primitives import Form
from ..compat import context, eager, graph_cache, rules, source, tensors, vmap
from ..spec import (
    UNKNOWN,
    BackendError,
    Function,
    Spec,
    holds_tensors,
    is_dynamic,
    is_empty,
    is_sequence,
)
from . import choice, conformance, expansion, watching
from .checks import Checks, is_integer
from .op import AS_PRIMITIVES, CheckerHints, Composite, Op, PerTarget

Declare = Callable[[choice.Request], Any]

_stop_gradient = ops.StopGradient()
# The eager functions of native kernels. Each serves every length, so a new one costs little.
_launches: dict[Hashable, _Built] = {}
_LAUNCHES_KEPT = 1024
# A shape that comes up more often than this is worth the memory of a kernel of its own.
_CALLS_OF_A_RARE_SHAPE = 64

# Called in place of an eager operator, as ``interceptor(Intercepted, run, *arguments)``.
# The checker holds results still with it, or a gradient that is zero by design would look wrong.
interceptor: ContextVar[Function | None] = ContextVar("interceptor", default=None)


class Intercepted(NamedTuple):
    name: str
    has_gradient: bool
    hints: CheckerHints
    constants: tuple[int, ...]  # the positions of the hints' constants among the arguments


class _Built(NamedTuple):
    function: Function
    op: Op
    call: PlannedCall
    backend: str


def _checked_results(check: Checks, op: Any) -> tuple[Spec, ...]:
    if not isinstance(op, Op):
        raise TypeError(f"For '{check.op}', the declaration must return an Op, but got {op!r}.")
    results: Any = op.result if _returns_tuple(op) else (op.result,)
    for result in results or (None,):
        shape = result.shape if isinstance(result, Spec) else None
        is_shape = isinstance(shape, (tuple, list))
        if not (is_shape and all(is_integer(n) and n >= UNKNOWN for n in shape or ())):
            rule = "be a Spec of a shape and a dtype, or a tuple of them"
            raise TypeError(check.message("result", rule, repr(op.result)))
    return tuple(Spec(check.result(tuple(shape)), dtype) for shape, dtype in results)


def _returns_tuple(op: Op) -> bool:
    return is_sequence(op.result)


def _check_arguments(check: Checks, arguments: dict[str, Any]) -> None:
    for name, value in arguments.items():
        if isinstance(value, Spec):
            check.tensor(name, value)
    if not any(isinstance(value, Spec) for value in arguments.values()):
        raise TypeError(f"For '{check.op}', some argument must be a Tensor, but got {arguments}.")


def _describe(
    check: Checks, op: Op, given: dict[str, Any], request: choice.Request
) -> tuple[Op, PlannedCall]:
    results, arguments = _checked_results(check, op), expansion.flattened(check, given)
    _check_arguments(check, arguments)
    for field in ("primitives", "backward"):
        conformance.check_captures(check, field, getattr(op, field))
    op = expansion.expanded(check, op, given)
    cast = {name: Spec(arguments[name].shape, dtype) for name, dtype in (op.casts or {}).items()}
    arguments = {**arguments, **cast}
    declared = results if _returns_tuple(op) else results[0]
    rule = conformance.checked_rule(
        check.op, op.backward, arguments, declared, request.target.eager
    )
    return op, PlannedCall(check.op, arguments, results, _returns_tuple(op), rule, request.target)


def _of_all_arguments(call: PlannedCall, field: str, function: Any, finish: Function) -> Function:
    names = conformance.operand_names(Checks(call.name), field, function, call.arguments)
    line = f"return finish(function({', '.join(map(call.variable, names))}))"
    return call.function(line, function=function, finish=finish)


def _primitives_form(op: Op, call: PlannedCall, watch: Function) -> Form:
    given = op.primitives(call.target) if isinstance(op.primitives, PerTarget) else op.primitives
    form = given if isinstance(given, Form) else Form(given)
    declared = call.results if call.returns_tuple else call.results[0]
    checked = conformance.result_checker(call.name, declared, call.target.eager)
    forward = watch(_of_all_arguments(call, "primitives", form.forward, checked))
    return form._replace(forward=forward, needs_rule=form.needs_rule and op.backward is not None)


def _empty_form(call: PlannedCall) -> Form:
    """Stands in for an operator whose results are empty, which many kernels refuse."""
    parts = [f"zeros(*results[{number}])" for number in range(len(call.results))]
    line = f"return {source.as_tuple(parts) if call.returns_tuple else parts[0]}"
    results = tuple(map(tuple, call.results))
    return Form(call.function(line, zeros=tensors.zeros, results=results), may_return_view=False)


def _on_backend(backend: str, op: Op, call: PlannedCall, watch: Function) -> Function:
    kernel = getattr(op, backend)
    # The native kernels take empty tensors, and check their other operands even then.
    empty = not is_dynamic(*call.shapes) and all(is_empty(spec.shape) for spec in call.results)
    if empty and backend != "native":
        return primitives.build(_empty_form(call), call)
    if backend != "primitives" and isinstance(kernel, PerTarget):
        kernel = kernel(call.target)
    if backend == "primitives" or kernel is AS_PRIMITIVES:
        return primitives.build(_primitives_form(op, call, watch), call)
    return choice.BACKENDS[backend].build(kernel, call)


def _with_casts_and_stops(
    function: Function, op: Op, call: PlannedCall, given: dict[str, Any], copies: bool
) -> Function:
    """Casts the arguments, and cuts an operator with no backward rule off from the gradient."""
    operands, dtypes = [], {}
    for name, value in call.arguments.items():
        operand = variable = call.variable(name)
        if isinstance(value, Spec) and op.backward is None:
            in_graph = rules.stopped_operand(rules.loaded_operand(variable))
            operand = f"stop_gradient({variable})" if call.target.eager else in_graph
            # A graph may change an argument in place while a loop still reads a view of it.
            operand = f"copy({operand})" if copies and given[name].dtype != ms.bfloat16 else operand
        if isinstance(value, Spec) and value.dtype != given[name].dtype:
            operand, dtypes[f"dtype_{variable}"] = f"cast({operand}, dtype_{variable})", value.dtype
        operands.append(operand)
    if operands == call.variables:
        return function
    result = "out"
    if op.backward is None:
        parts = (f"stop_gradient(out[{number}])" for number in range(len(call.results)))
        result = source.as_tuple(parts) if call.returns_tuple else "stop_gradient(out)"
    return call.function(
        f"out = function({', '.join(operands)})",
        f"return {result}",
        function=function,
        stop_gradient=_stop_gradient,
        copy=tensors.copy_in_graph,
        **dtypes,
        **rules.OPERAND_HELPERS,  # `cast` is among them.
    )


def _shares_kernels(op: Op, call: PlannedCall) -> bool:
    return op.rarely_repeats and call.target.eager and call.target.device == "CPU"


def _for_eager_use(built: _Built, make_own: Function | None) -> Function:
    function, op, call, backend = built
    if backend == "native" or _shares_kernels(op, call):
        own = make_own if backend == "native" else None
        function = eager.from_shared_kernel_at_first(function, _CALLS_OF_A_RARE_SHAPE, own)
    guarded = eager.guard_eager_call(function)
    if op.check_values and backend != "native" and context.computes_values():
        check_values = _of_all_arguments(call, "check_values", op.check_values, tensors.unchanged)
        everything = ", ".join(call.variables)
        lines = f"check_values({everything})", f"return guarded({everything})"
        guarded = call.function(*lines, check_values=check_values, guarded=guarded)

    constants = tuple(map(list(call.arguments).index, op.hints.constants))
    described = Intercepted(call.name, op.backward is not None, op.hints, constants)

    def interceptable(*arguments: Any) -> Any:
        intercept = interceptor.get()
        if intercept:
            return intercept(described, guarded, *arguments)
        return guarded(*arguments)

    return interceptable


@functools.cache
def _warn_of_compile_cache(op: str, backend: str) -> None:
    warnings.warn(
        f"For '{op}', MindSpore's compile cache will replay backend='{backend}' until your source "
        "files change, whatever the argument is on a later run. To choose a back end at run time, "
        "use ms_ops.use_backend or MS_OPS_BACKEND.",
        RuntimeWarning,
        stacklevel=1,
    )


def choose(
    name: str, declare: Declare, arguments: dict[str, Any], request: choice.Request
) -> tuple[str, Op, PlannedCall]:
    """The back end for a call. ``declare(request)`` runs the operator's declaration."""
    choice.require_name(name, request.name, request.origin)
    op, call = _describe(Checks(name), declare(request), arguments, request)
    if request.target.onnx and op.onnx_lacks:
        raise BackendError(
            f"For '{name}', MindSpore's ONNX exporter has no {op.onnx_lacks}. Export to MindIR "
            "instead, or compute this outside the exported model and pass it in."
        )
    backend = choice.resolve(request, op, call)
    if request.name not in ("auto", backend):
        return choose(name, declare, arguments, request._replace(name="auto"))
    return backend, op, call


def _watched(op: Op, call: PlannedCall, backend: str | None) -> tuple[PlannedCall, Function]:
    """The call with its rule watched, and what wraps its primitives form to watch that."""
    eager, name = call.target.eager, None if op.backward is None else call.name
    watched_call = dataclasses.replace(
        call,
        rule=watching.watched(call.rule, len(call.tensor_names) + 2, backend, eager),
        attach_rule=functools.partial(watching.with_rule_alone, call),
    )
    return watched_call, lambda f: watching.watched(f, len(call.arguments), backend, eager, name)


def _with_backend_handed_to_rule(
    call: PlannedCall, request: choice.Request, backend: str
) -> PlannedCall:
    """An eager backward pass may run after the ``use_backend`` block, or on another thread."""
    eager = call.target.eager
    if not (eager or request.named):
        return call
    name = backend if request.name == backend else "auto"
    rule = watching.watched(call.rule, len(call.tensor_names) + 2, name, eager)
    return dataclasses.replace(call, rule=rule)


def _composite(
    name: str, op: Composite, arguments: dict[str, Any], request: choice.Request
) -> Function:
    variables = {argument: f"a{number}" for number, argument in enumerate(arguments)}
    names = conformance.operand_names(Checks(name), "forward", op.forward, arguments)
    forward = watching.watched(op.forward, len(names), request.named, request.target.eager)
    line = f"return forward({', '.join(map(variables.__getitem__, names))})"
    return source.function(variables.values(), line, forward=forward)


def _unpacking_lists(function: Function, arguments: dict[str, Any]) -> Function:
    if not any(map(holds_tensors, arguments.values())):
        return function
    variables = [f"a{number}" for number in range(len(arguments))]
    parts = (
        ", ".join(f"{name}[{n}]" for n in range(len(value))) if holds_tensors(value) else name
        for name, value in zip(variables, arguments.values())
    )
    return source.function(variables, f"return function({', '.join(parts)})", function=function)


def _launch_key(name: str, op: Op, arguments: dict[str, Any], request: choice.Request) -> Hashable:
    """The rules of the package's own operators read every extent from their tensors."""
    if not isinstance(op.native, native.Kernel):
        return None
    results = _checked_results(Checks(name), op)
    _check_arguments(Checks(name), arguments)
    return name, request, op.hints, native.structure(op.native, arguments, results[0])


def _build(
    name: str,
    declare: Declare,
    arguments: dict[str, Any],
    request: choice.Request,
    is_users: bool,
    has_fixed_shapes: bool = False,
) -> _Built:
    backend, op, call = choose(name, declare, arguments, request)
    call = dataclasses.replace(call, has_fixed_shapes=has_fixed_shapes)
    watch: Function = tensors.unchanged
    if is_users:
        call, watch = _watched(op, call, backend if request.named == "primitives" else None)
    elif op.backward and (op.native or op.akg or op.cann):
        call = _with_backend_handed_to_rule(call, request, backend)
    if _shares_kernels(op, call):
        rule = eager.from_shared_kernel_at_first(call.rule, _CALLS_OF_A_RARE_SHAPE)
        call = dataclasses.replace(call, rule=rule)
    copies = backend == "primitives" and not request.target.eager
    given = expansion.flattened(Checks(name), arguments)
    function = _with_casts_and_stops(_on_backend(backend, op, call, watch), op, call, given, copies)
    return _Built(function, op, call, backend)


def assemble(
    name: str,
    declare: Declare,
    arguments: dict[str, Any],
    request: choice.Request,
    is_users: bool,
) -> Function:
    """The function of all ``arguments``."""
    choice.require_name(name, request.name, request.origin)
    declare, key = functools.cache(declare), None
    if isinstance(declare(request), Composite):
        return _composite(name, declare(request), arguments, request)
    build = functools.partial(_build, name, declare, arguments, request, is_users)
    if request.target.eager and request.name in ("auto", "native") and not is_users:
        key = _launch_key(name, declare(request), arguments, request)
    function, op, _, backend = built = _launches.get(key) or build()
    if request.target.eager:
        if key and backend == "native":
            if len(_launches) == _LAUNCHES_KEPT:
                _launches.clear()
            _launches[key] = built
        make_own = None if is_users else lambda: build(has_fixed_shapes=True).function
        return _unpacking_lists(_for_eager_use(built, make_own), arguments)
    vmap.honour_marks()
    if op.graph_warning:
        warnings.warn(f"For '{name}', {op.graph_warning}", RuntimeWarning, stacklevel=1)
    has_choice = op.native or op.akg or op.cann
    if (
        has_choice
        and graph_cache.compile_cache_is_on()
        and choice.is_unseen_by_compile_cache(request)
    ):
        _warn_of_compile_cache(name, backend)
    return _unpacking_lists(function, arguments)
