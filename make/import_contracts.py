"""An import-linter contract that lists what may be imported. Its own types list what may not."""

from __future__ import annotations

import importlib
import sys

from grimp import ImportGraph
from importlinter import Contract, ContractCheck, fields, output


class OnlyImports(Contract):
    """The source modules reach no outside package but the standard library and those allowed.

    `allowed_by` names a collection of package names in the code, as `module:NAME`. `within` lists
    the only modules of our own that may be reached; without it, any may be.
    """

    source_modules = fields.ListField(subfield=fields.StringField())
    allowed_by = fields.StringField(required=False)
    also_allowed = fields.ListField(subfield=fields.StringField(), required=False)
    within = fields.ListField(subfield=fields.StringField(), required=False)

    def check(self, graph: ImportGraph, verbose: bool) -> ContractCheck:
        allowed = {*sys.stdlib_module_names, *(self.also_allowed or ())}
        if self.allowed_by:
            module, _, name = self.allowed_by.partition(":")
            allowed.update(getattr(importlib.import_module(module), name))
        own = _with_descendants(graph, self.within or ["gpubuild"])
        sources = _with_descendants(graph, self.source_modules)
        pending, reached, violations = sorted(sources), set(sources), []
        while pending:
            importer = pending.pop()
            imported = graph.find_modules_directly_imported_by(importer)
            # Importing a module runs its package's __init__.py first.
            package = importer.rpartition(".")[0]
            for module in sorted(imported):
                if module not in own and module not in allowed:
                    violations.append(f"{importer} -> {module}")
            for module in ((imported & own) | {package}) - reached - {"", "gpubuild"}:
                reached.add(module)
                pending.append(module)
        return ContractCheck(kept=not violations, metadata={"violations": violations})

    def render_broken_contract(self, check: ContractCheck) -> None:
        for violation in check.metadata["violations"]:
            output.print_error(violation)


def _with_descendants(graph: ImportGraph, modules: list[str]) -> set[str]:
    return set(modules).union(*map(graph.find_descendants, modules))
