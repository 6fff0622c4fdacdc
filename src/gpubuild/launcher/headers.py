"""The headers of a source as written, for its depfile."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence

from gpubuild.backends.host.markers import read_text
from gpubuild.backends.plan import Plan
from gpubuild.flags.host import arguments
from gpubuild.flags.host_table import Trait
from gpubuild.launcher.request import Request


def headers_as_written(request: Request, plan: Plan, read: Sequence[str]) -> list[str]:
    """The source and the headers that its compiler would list. `read` is what the steps read."""
    paths = dict.fromkeys([request.source, *read, *_skipped_operators(plan, read)])
    depfile = request.command.depfile
    if depfile and not depfile.system_headers:
        return _without_system_headers(list(paths), request, plan)
    return list(paths)


def _skipped_operators(plan: Plan, read: Sequence[str]) -> Iterator[str]:
    """Yield all the generated headers of each operator list that was read, as a shortlist or not.

    Any other header that these include was read, by the rule of `TorchLayout.always_listed`.
    """
    machine = plan.context.machine
    torch = machine.torch_for(plan.extension.binding)
    if torch is None or plan.context.options.no_narrow:
        return
    from gpubuild.narrowing.policy import check_headers
    from gpubuild.narrowing.tool import torch_layout

    root, known = torch.include_dirs[0], set(read)
    fields = json.loads(machine.store.read(check_headers(machine).layout))
    layout = torch_layout.TorchLayout(**fields)
    for name, suffix in torch_layout.OPERATOR_LISTS.items():
        if f"{root}/{name}" in known:
            entries = torch_layout.LIST_ENTRY.findall(read_text(f"{root}/{name}"))
            for entry in filter(layout.operators.__contains__, entries):
                for stem, _ in layout.headers_of(entry, suffix):
                    yield f"{root}/{torch_layout.OPERATORS}/{stem}.h"


def _without_system_headers(paths: list[str], request: Request, plan: Plan) -> list[str]:
    """A header too many costs nothing, so one stays if any other folder could have supplied it."""
    system = list(plan.compiler.include_dirs)
    own = [os.path.dirname(request.source)]
    for argument in arguments(request.host_flags):
        if argument.flag.name in ("-isystem", "-idirafter"):
            system.append(argument.value)
        elif argument.has(Trait.SEARCH_PATH):
            own.append(argument.value)
        elif argument.has(Trait.FORCED_INCLUDE):
            own.append(os.path.dirname(argument.value))
    own += plan.context.environment.folders("CPATH")

    def prefixes(folders: list[str]) -> tuple[str, ...]:
        return tuple(os.path.join(folder, "") for folder in folders if os.path.isabs(folder))

    in_system, in_own = prefixes(system), prefixes(own)
    return [path for path in paths if path.startswith(in_own) or not path.startswith(in_system)]
