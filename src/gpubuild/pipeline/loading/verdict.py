"""Fails the build of a module that cannot load, or warns where it may load in the end."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from gpubuild.backends.host.libraries import is_linkable
from gpubuild.backends.plan import Plan
from gpubuild.backends.registry import open_backend
from gpubuild.engine.scratch import scratch_folder
from gpubuild.errors import BuildError
from gpubuild.machine.command import ask
from gpubuild.machine.demangle import listed_symbols
from gpubuild.narrowing.linkcheck import OF_TORCH
from gpubuild.pipeline.advice import wording_for
from gpubuild.pipeline.loading import suppliers
from gpubuild.pipeline.loading.faults import LoadFaults, imports_torch
from gpubuild.pipeline.loading.known_libraries import library_of
from gpubuild.report.missing_packages import library_fix

_OTHERWISE = (
    "If another module supplies them at run time, add the link flag"
    f" {suppliers.ALLOW_UNDEFINED} (for a setup.py, in LDFLAGS)"
)


def _version_error(plan: Plan, version: str, library: str) -> BuildError:
    cause = f"it needs {version} from its compiler, {plan.compiler}, and {library} lacks that"
    if "CXX" not in version:
        return BuildError(cause, "build with the compiler and the libraries of this system")
    return BuildError(
        cause,
        "update that libstdc++ (conda install -c conda-forge 'libstdcxx-ng>=13' libstdcxx), or set"
        " CXX to an older compiler",
    )


def _symbol_error(plan: Plan, symbols: Sequence[str]) -> BuildError:
    listed = listed_symbols(symbols, plan.context.environment)
    cause = f"it uses what none of its sources and libraries defines:{listed}"
    owners = (name for name in map(library_of, symbols) if name)
    folders = plan.extension.settings.library_dirs
    if library := next((name for name in owners if not is_linkable(name, folders, plan)), None):
        release = open_backend(plan.backend).toolkit_facts(plan).cuda_release
        how = library_fix(library, release, wording_for(plan))
        return BuildError(cause, f"lib{library} has that, and was not found: {how}")
    if all(OF_TORCH.match(symbol.encode()) for symbol in symbols):
        torch = plan.context.machine.torch
        which = f"torch {torch.version}" if torch else "torch"
        return BuildError(
            cause,
            f"link the libraries of {which}. If it does, that torch does not export these: rebuild"
            " any object or library that was made for another, or call"
            f" something else. {_OTHERWISE}",
        )
    return BuildError(
        cause,
        "add the source or library that defines them, or make the definition match the"
        f" declaration. {_OTHERWISE}",
    )


def _errors(plan: Plan, faults: LoadFaults) -> Iterator[tuple[BuildError, str | None]]:
    """Each fault, with the reason why the library may load all the same, if there is one."""
    elsewhere = "it is built for other machines" if plan.context.for_shipping else None
    if faults.versions:
        yield _version_error(plan, *faults.versions[-1]), elsewhere
    if faults.missing:
        by_hand = suppliers.opens_libraries_itself(plan) and "the project opens libraries itself"
        error = BuildError(
            f"{', '.join(faults.missing)} would not be found",
            "install it, or put it beside the module and add the link flag -Wl,-rpath,$ORIGIN",
        )
        yield error, elsewhere or by_hand or None
    if symbols := faults.unresolved:
        is_owned = any(map(library_of, symbols))  # no other module supplies those
        supplier = suppliers.symbol_supplier(plan, symbols, only_if_stated=is_owned)
        yield _symbol_error(plan, symbols), supplier


def _really_loads(plan: Plan, library: bytes) -> bool:
    """The loader has the last word, so that a set-up which we misread cannot fail a build."""
    machine = plan.context.machine
    imports = "ctypes, sys, torch" if imports_torch(plan) else "ctypes, sys"
    with scratch_folder() as folder:
        path = Path(folder, plan.extension.output.name)
        path.write_bytes(library)
        argv = [machine.python.executable, "-c", f"import {imports}; ctypes.CDLL(sys.argv[1])"]
        return ask([*argv, str(path)], machine.environment).returncode == 0


def require_loadable(plan: Plan, library: bytes, faults: LoadFaults, edit: str | None) -> None:
    """`edit` is that of a mend which was not applied, and is then the best fix."""
    name = plan.extension.name
    for error, excuse in _errors(plan, faults):
        if faults.is_module and not excuse:
            if _really_loads(plan, library):
                return
            raise BuildError(f"{name} would fail to load, as {error.cause}", edit or error.fix)
        excuse = excuse or "the program that loads it may supply that"
        plan.context.note(f"{name} may fail to load ({excuse}), as {error.cause}", warning=True)
