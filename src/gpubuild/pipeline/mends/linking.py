"""Chooses the mend for an extension that failed to link, or that would fail to load."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass

from gpubuild.backends.host.libraries import (
    HEADER_ONLY_LIBRARIES,
    find_anywhere,
    folders_in_flags,
    is_linkable,
)
from gpubuild.backends.plan import Plan
from gpubuild.backends.registry import plan_again
from gpubuild.machine.ld_search import Loader
from gpubuild.narrowing.linkcheck import OF_TORCH
from gpubuild.pipeline.loading.faults import LoadFaults
from gpubuild.pipeline.loading.known_libraries import library_of
from gpubuild.pipeline.mends import table
from gpubuild.report.known_errors import MISSING_LIBRARY

# Where pip and uv unpack a project for one build, as in /tmp/pip-install-k2x_9f1a/ or sdists-v9/.
_UNPACKED = re.compile(r"/pip-(?:install|req-build|wheel)-\w+/|/(?:sdists|git|builds)-v[0-9]+/")


@dataclass(frozen=True)
class ChosenMend:
    """A row of the table of link mends, with its argument."""

    row: table.LinkMend
    argument: str

    @classmethod
    def named(cls, name: str, argument: str) -> ChosenMend:
        return cls(next(row for row in table.LINK_MENDS if row.name == name), argument)

    @property
    def name(self) -> str:
        # The stamp ships with the module, and holds no path.
        return self.row.name if "/" in self.argument else f"{self.row.name} {self.argument}"

    @property
    def done(self) -> str:
        return self.row.done.format(self.argument)

    @property
    def edit(self) -> str:
        return self.row.edit.format(self.argument)

    def applied_to(self, plan: Plan) -> Plan:
        assert plan.requested
        return plan_again(plan, settings=self.row.change(plan.requested.settings, self.argument))

    def is_still_possible(self, plan: Plan) -> bool:
        if self.row is table.LINK_LIBRARY:
            return is_linkable(self.argument, _library_folders(plan), plan)
        return self.row is not table.RPATH or os.path.isdir(self.argument)


def _library_folders(plan: Plan) -> list[str]:
    extension = plan.extension
    raw = [*plan.compiler.flags, *extension.defaults.link_flags, *extension.settings.link_flags]
    return [*extension.settings.library_dirs, *folders_in_flags(raw)]


def _for_abi(plan: Plan, faults: LoadFaults) -> ChosenMend | None:
    torch = plan.context.machine.torch_for(plan.extension.binding)
    if not (torch and any(OF_TORCH.match(symbol.encode()) for symbol in faults.unresolved)):
        return None
    wrong = f"{table.ABI_MACRO}={int(not torch.cxx11_abi)}"
    is_hard_coded = any(wrong in word for unit in plan.units for word in unit.command)
    return ChosenMend(table.CXX_ABI, str(int(torch.cxx11_abi))) if is_hard_coded else None


def _for_symbols(plan: Plan, faults: LoadFaults) -> ChosenMend | None:
    loader, folders = Loader(plan.context.machine, {}), _library_folders(plan)
    for symbol in faults.unresolved:
        name = library_of(symbol)
        if not name or name in plan.extension.settings.libraries:
            continue
        if path := find_anywhere(name, folders, plan):
            has_it = symbol.encode() in loader.defined(str(path))
        else:
            has_it = is_linkable(name, folders, plan)  # through a stub that is yet to be made
        if has_it:
            return ChosenMend(table.LINK_LIBRARY, name)
    return None


def _for_missing_libraries(plan: Plan, faults: LoadFaults) -> ChosenMend | None:
    """The link found the library, so the loader can be told of that folder if it will last."""
    if plan.context.for_shipping:
        return None
    named = (str(plan.context.root / folder) for folder in _library_folders(plan))
    for folder in map(os.path.normpath, [*map(os.path.dirname, plan.link_inputs), *named]):
        lasts = not _UNPACKED.search(f"{folder}/") and os.path.basename(folder) != "stubs"
        is_new = folder not in plan.extension.settings.runtime_dirs
        if lasts and is_new and any(os.path.exists(f"{folder}/{each}") for each in faults.missing):
            return ChosenMend(table.RPATH, folder)
    return None


def mend_for_faults(plan: Plan, faults: LoadFaults) -> ChosenMend | None:
    choosers = (_for_abi, _for_missing_libraries, _for_symbols)
    return next(filter(None, (choose(plan, faults) for choose in choosers)), None)


def mend_for_link_error(log: str) -> ChosenMend | None:
    names = (name for name in MISSING_LIBRARY.findall(log) if name in HEADER_ONLY_LIBRARIES)
    return next((ChosenMend(table.DROP_LIBRARY, name) for name in names), None)
