"""A call of each public function, layer and method of MindSpore's, taken from its own docstring."""

import contextlib
import doctest
import inspect
import io
import warnings
from typing import NamedTuple
from unittest import mock

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

from . import layers

FLOATS = (ms.float16, ms.float32, ms.float64)


def public_names():
    def is_function(x):
        return callable(x) and not inspect.isclass(x) and not isinstance(x, ops.Primitive)

    def is_layer(x):
        return inspect.isclass(x) and issubclass(x, nn.Cell)

    groups = (("ops", ops, is_function), ("nn", nn, is_layer), ("Tensor", Tensor, callable))
    return [
        f"{prefix}.{name}"
        for prefix, owner, is_wanted in groups
        for name in (dir(owner) if owner is Tensor else sorted(set(owner.__all__)))
        if not name.startswith("_") and is_wanted(getattr(owner, name, None))
    ]


class Call(NamedTuple):
    function: object  # of the float operands
    operands: list  # their values in the example, as arrays


class _Called(BaseException):
    """Stops an example at its call."""


def _example_of(name, documented=None):
    """The callee, arguments and keywords of the first call of ``name`` in a docstring."""
    prefix, member = name.split(".")
    owner = {"ops": ops, "nn": nn, "Tensor": Tensor}[prefix]
    target = getattr(owner, member)

    def stop(*arguments, **keywords):
        if prefix == "nn":
            raise _Called(arguments[0], arguments[1:], keywords)
        raise _Called(target if prefix == "ops" else member, arguments, keywords)

    patched = (target, "__call__") if prefix == "nn" else (owner, member)
    scope = {"ms": ms, "mindspore": ms, "np": np, "Tensor": Tensor, "ops": ops, "nn": nn}
    for example in doctest.DocTestParser().get_examples(inspect.getdoc(documented or target) or ""):
        if "set_context" in example.source or "set_device" in example.source:
            continue
        try:
            with mock.patch.object(*patched, stop), contextlib.redirect_stdout(io.StringIO()):
                exec(example.source, scope)
        except _Called as called:
            return called.args
    raise LookupError("no example")


def _example(name):
    prefix, member = name.split(".")
    try:
        return _example_of(name)
    except LookupError:
        if prefix != "Tensor" or not hasattr(ops, member):
            raise
    return member, *_example_of(f"ops.{member}")[1:]


def _with_variables(callee, arguments, keywords, integers):
    """Each float tensor becomes a variable, and so do the first ``integers`` others."""
    operands, constants = [], {"callee": callee}

    def written(item):
        nonlocal integers
        if isinstance(item, (tuple, list)) and any(isinstance(x, Tensor) for x in item):
            return f"({''.join(f'{written(x)}, ' for x in item)})"
        if isinstance(item, Tensor) and not isinstance(item, ms.Parameter):
            is_integer = item.dtype in (ms.int32, ms.int64) and integers > 0
            if item.dtype in FLOATS or is_integer:
                integers -= is_integer
                operands.append(item.asnumpy().astype(np.float64))
                return f"a{len(operands) - 1}"
        constants[f"c{len(constants)}"] = item
        return f"c{len(constants) - 1}"

    given = [*map(written, arguments), *(f"{key}={written(x)}" for key, x in keywords.items())]
    head = f"{given.pop(0)}.{callee}" if isinstance(callee, str) else "callee"
    names = ", ".join(f"a{n}" for n in range(len(operands)))
    source = f"def run({names}):\n    return {head}({', '.join(given)})"
    return Call(layers.define(source, **constants), operands)


def floats_of(result):
    if isinstance(result, (tuple, list)):
        found = ()
        for item in result:
            found = found + floats_of(item)
        return found
    return (result,) if isinstance(result, Tensor) and result.dtype in FLOATS else ()


def evaluated(call, point, dtype):
    results = floats_of(call.function(*(Tensor(np.asarray(x, dtype)) for x in point)))
    return [x.asnumpy().astype(np.float64) for x in results]


def call_of(entry):
    """``entry`` is a public name, or the source of a call on the variables of tests/layers.py.

    Raises:
        Exception: There is no such call from floats to floats.
    """
    ms.set_seed(0)
    np.random.seed(0)
    if "(" in entry:
        operands = [layers.VARIABLES[name] for name in layers.variables_of(entry)]
        return Call(layers.as_function(entry), operands)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        example, problem = _example(entry), LookupError("no floats")
    for integers in (0, 1, 2, 9):
        call = _with_variables(*example, integers)
        try:
            if call.operands and any(x.size for x in evaluated(call, call.operands, np.float32)):
                return call
        except Exception as error:
            problem = error
    raise problem
