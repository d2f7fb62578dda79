"""The public surface as plain data. `python tests/surface.py` prints it, to be stored when a release is made."""

import dataclasses
import inspect
import json

import click

import distimvh
from distimvh.cli import cli
from distimvh.hashers.methods import METHODS


def parameters(function):
    return [
        {"name": p.name, "kind": p.kind.name, "default": None if p.default is p.empty else repr(p.default)}
        for p in inspect.signature(function).parameters.values()
        if p.name not in ("self", "cls") and not p.name.startswith("_")
    ]


def members(kind):
    """Each public attribute that this package defines, with its parameters if it is a method."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("distimvh")]
    names = {name for base in ours for name in vars(base)}
    if dataclasses.is_dataclass(kind):
        names |= {field.name for field in dataclasses.fields(kind)}
    found = {}
    for name in sorted(names):
        if not name.startswith("_") or name in ("__init__", "__len__"):
            value = getattr(kind, name, None)
            found[name] = parameters(value) if inspect.isfunction(value) or inspect.ismethod(value) else None
    return found


def describe(value):
    if inspect.isclass(value):
        bases = [base.__name__ for base in value.__mro__[1:] if issubclass(base, BaseException)]
        return {"bases": bases, "members": members(value)}
    return {"parameters": parameters(value)} if callable(value) else {}


def command(found):
    context = found.make_context(found.name, [], resilient_parsing=True)
    arguments = [{"required": p.required, "count": p.nargs} for p in found.params if isinstance(p, click.Argument)]
    options = {
        flag: {
            "default": repr(context.params[p.name]),
            "flag": p.is_flag,
            "required": p.required,
            "multiple": p.multiple,
            "choices": list(getattr(p.type, "choices", [])),
        }
        for p in found.params
        if isinstance(p, click.Option)
        for flag in (*p.opts, *p.secondary_opts)
    }
    return {"arguments": arguments, "options": options}


def surface():
    return {
        "python": {name: describe(getattr(distimvh, name)) for name in distimvh.__all__},
        "methods": {
            name: {key: repr(value) for key, value in distimvh.make_hasher(name).get_params().items()}
            for name in METHODS
        },
        "commands": {name: command(found) for name, found in cli.commands.items()},
    }


if __name__ == "__main__":
    print(json.dumps(surface()))
