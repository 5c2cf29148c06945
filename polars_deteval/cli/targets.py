"""Applies the rule of `support.files.targets` to all the outputs of a command at once."""

from collections.abc import Iterable, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import click

from polars_deteval.support.files.targets import Kind, Target, check_targets

_NAMED_INPUTS = "deteval.named_inputs"

force_option = click.option(
    "--force", is_flag=True, help="Let outputs replace files of another kind. An input is never replaced."
)


class OutputPath(click.Path):
    """The type of each parameter that names an output."""

    def __init__(self, kind: Kind) -> None:
        super().__init__(readable=False)
        self.kind = kind

    def target(self, path: str, parameters: Mapping[str, Any]) -> Target:
        """Override this where the command's other parameters decide what is written."""
        return Target(path, self.kind)


def _may_name_an_input(parameter: click.Parameter) -> bool:
    if isinstance(parameter.type, OutputPath):
        return False
    return isinstance(parameter, click.Argument) or "FILE" in (parameter.metavar or "")


class WritingCommand(click.Command):
    """Checks its outputs before it starts, against the files that the command line names."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # As typed, since some options read their file at once and keep only what it holds.
        typed, _, _ = self.make_parser(ctx).parse_args(list(args))
        named = []
        for parameter in filter(_may_name_an_input, self.params):
            value = typed.get(parameter.name or "")
            words = value if isinstance(value, list | tuple) else [value]
            named += [Path(word) for word in words if isinstance(word, str)]
        ctx.meta[_NAMED_INPUTS] = named
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        check_outputs()
        return super().invoke(ctx)


def check_outputs(files_read: Iterable[Path] = ()) -> None:
    """Check every output of the running command. Call it with the files read, before writing the first."""
    context = click.get_current_context()
    targets = []
    for parameter in context.command.params:
        path = context.params.get(parameter.name or "")
        # Spark's executors write to a URL, and only where nothing is.
        if isinstance(parameter.type, OutputPath) and path is not None and "://" not in path:
            targets.append(parameter.type.target(path, context.params))
    inputs = chain(context.meta[_NAMED_INPUTS], files_read)
    check_targets(targets, inputs, force=context.params.get("force", False))
