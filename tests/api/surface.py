"""Lists what programs can be written against, one fact on each line.

After adding to the API, record it. A line that this removes would break programs:

    python -m tests.api.surface > tests/api/surface.txt
"""

import dataclasses
import importlib
import inspect

import pydantic
import typer.main

import asyncsdk
from asyncsdk.cli import app

INTEGRATIONS = ("web", "notebook", "ray", "pydantic_ai")
MODULES = ("", ".testing", ".tuning", *(f".integrations.{name}" for name in INTEGRATIONS))
PROTOCOLS = ("__aenter__", "__aiter__", "__enter__", "__iter__")
NOT_FOR_USERS_TO_CONSTRUCT = (asyncsdk.Stream,)


def surface():
    for suffix in MODULES:
        module = importlib.import_module(f"asyncsdk{suffix}")
        for name in module.__all__:
            yield from _exported(f"{module.__name__}.{name}", getattr(module, name))
    yield from _command("asyncsdk", typer.main.get_command(app))


def _exported(path, value):
    yield path
    if inspect.isfunction(value):
        yield from _function(path, value)
        return
    if not inspect.isclass(value):  # An annotated type.
        return
    yield from (f"{path} has the field {name}" for name in _fields(value))
    if issubclass(value, Exception):
        yield from (f"{path} is a {base.__name__}" for base in value.__mro__[1:-2])
    if inspect.isfunction(value.__init__) and value not in NOT_FOR_USERS_TO_CONSTRUCT:
        yield from _function(path, value.__init__)
    for name, member in inspect.getmembers(value, inspect.isroutine):
        is_ours = (getattr(member, "__module__", None) or "").startswith("asyncsdk")
        if is_ours and (name in PROTOCOLS or not name.startswith("_")):
            yield from _function(f"{path}.{name}", member)
    for name, member in vars(value).items():
        if isinstance(member, property) and not name.startswith("_"):
            yield f"{path} has the property {name}"


def _fields(kind):
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    if issubclass(kind, pydantic.BaseModel):
        return [f"{name}={field.default!r}" for name, field in kind.model_fields.items()]
    return kind.__annotations__ if issubclass(kind, dict | tuple) else []


def _function(path, function):
    yield f"{path} is {'awaited' if inspect.iscoroutinefunction(function) else 'called'}"
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        by_position = parameter.kind is parameter.POSITIONAL_OR_KEYWORD
        bare = parameter.replace(annotation=parameter.empty)
        if parameter.name != "self":
            yield f"{path} takes {bare}" + (f" at {position}" if by_position else "")


def _command(path, command):
    for parameter in command.params:
        for flag in (*parameter.opts, *parameter.secondary_opts):
            name = flag if flag.startswith("-") else "an argument"
            yield f"{path} takes {name}, by default {parameter.default!r}"
        if parameter.envvar:
            yield f"{path} reads {parameter.envvar}"
    for name, subcommand in getattr(command, "commands", {}).items():
        yield f"{path} {name}"
        yield from _command(f"{path} {name}", subcommand)


if __name__ == "__main__":
    print(*surface(), sep="\n")
