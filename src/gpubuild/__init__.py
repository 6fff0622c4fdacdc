"""A fast build tool for the GPU extensions of Python packages."""

from gpubuild.errors import BuildError, GpubuildError, ToolchainError, UsageError

TYPE_CHECKING = False  # every text tool imports this file, and `typing` is slow to import
if TYPE_CHECKING:
    from gpubuild.api import build
    from gpubuild.jit.api import load, load_inline

__version__ = "0.1.0"
__all__ = [
    "BuildError",
    "GpubuildError",
    "ToolchainError",
    "UsageError",
    "build",
    "load",
    "load_inline",
]
_HOMES = {"build": "api", "load": "jit.api", "load_inline": "jit.api"}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(__import__(f"{__name__}.{_HOMES[name]}", fromlist=[name]), name)
