"""How to build, as opposed to what: the options that every front door shares."""

from __future__ import annotations

from dataclasses import Field, dataclass, field, fields
from typing import Any


def _flag(help: str) -> Any:
    return field(default=False, metadata={"help": help})


def _value(metavar: str, help: str) -> Any:
    return field(default=None, metadata={"help": help, "metavar": metavar})


@dataclass(frozen=True)
class Options:
    """Each field with a help text is a flag, a `GPUBUILD_*` variable and a `-C` setting."""

    backend: str | None = _value("NAME", "The back end to build for.")
    arch: str | None = _value("LIST", "GPU architectures, such as '8.0;9.0+PTX'.")
    debug: bool = _flag("Build with -g -O0, and device code with -G.")
    jobs: int | None = _value(
        "N", "Run at most N steps at once. Default: the cores, up to MAX_JOBS."
    )
    no_narrow: bool = _flag("Compile torch's headers as written.")
    verify: bool = _flag("Also build as written, and fail if the code differs.")
    no_cache: bool = _flag("Neither read nor write the cache.")
    remote_cache: str | None = _value("URL", "A shared cache behind the local one.")
    remote_cache_read_only: bool = _flag("Never write to the shared cache.")
    executor: str | None = _value("NAME", "Where steps run: local or dask.")
    scheduler: str | None = _value("ADDRESS", "The Dask scheduler. Default: a local cluster.")
    allow_unsupported_compiler: bool = _flag("Use a host compiler that nvcc does not support.")
    explain: bool = _flag("Say why each step ran, and why a source was not narrowed.")
    report: str | None = _value("FILE", "Write a report of the build.")
    verbose: bool = _flag("Print every command.")

    arch_origin: str = "--arch"  # how messages name the place where `arch` was given
    # MAX_JOBS, which unlike `jobs` can only lower the number of steps that run at once.
    max_jobs: int | None = None

    # A new field goes last, since a caller may pass the others by position.
    no_mend: bool = _flag("Do not mend code that a newer compiler or torch rejects.")
    no_fetch: bool = _flag("Never download a CUDA toolkit.")
    on_demand: bool = _flag("Compile each CUDA kernel at its first use, and not now.")
    resource_usage: bool = _flag("Show each CUDA kernel's registers, spills and shared memory.")


def option_fields() -> list[Field[Any]]:
    """The fields of `Options` that a user sets by name."""
    return [each for each in fields(Options) if "help" in each.metadata]


def is_switch(option: Field[Any]) -> bool:
    """Whether the option is on or off, and takes no value."""
    return option.default is False
