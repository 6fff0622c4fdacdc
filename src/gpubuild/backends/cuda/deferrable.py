"""Which sources `on_demand` can defer, as far as that is known before compiling."""

from __future__ import annotations

from gpubuild.backends.cuda.flags import is_relocatable
from gpubuild.backends.cuda.setup import Setup
from gpubuild.machine.python import is_temporary


def obstacle(setup: Setup) -> str | None:
    """Why the sources with this setup have to be compiled in the ordinary way, if they do."""
    extension = setup.extension
    # The launcher asks for this option only where it will see the link too.
    if extension.emit not in ("shared", "executable") and extension.front_door != "launcher":
        return "gpubuild does not link it, so it cannot catch a kernel's first use"
    if is_relocatable(setup.options):
        return "relocatable device code (rdc) needs all its kernels at the device link"
    if setup.recipe is None:
        return "plain nvcc has to compile it"
    if setup.context.options.verify:
        return "--verify compares their code"
    if is_temporary(setup.toolkit.root):
        return "the toolkit is in the installer's build environment, which will be deleted"
    return None
