"""Keeps track of one extension's mends: applies them, remembers them and says what they were."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from gpubuild import __version__
from gpubuild.backends.plan import Plan
from gpubuild.engine import Engine, StepFailed
from gpubuild.engine.step import fingerprint
from gpubuild.pipeline.loading.faults import LoadFaults
from gpubuild.pipeline.mends.sources import SourceMender

if TYPE_CHECKING:
    from gpubuild.pipeline.mends.linking import ChosenMend
    from gpubuild.pipeline.mends.table import SourceMend

_FORMAT = "link mends 1"
_SOURCES_NAMED = 5


class Mends:
    """`plan` is the extension's plan with its link mends applied.

    Those are remembered for as long as the extension's commands and settings stay the same.
    """

    def __init__(self, plan: Plan, engine: Engine) -> None:
        self.plan = plan
        self.sources = SourceMender(plan, engine)
        self._store = engine.store
        self._is_on = not plan.context.options.no_mend
        self._link_mends: list[ChosenMend] = []
        extension, commands = plan.extension, [unit.command for unit in plan.units]
        torch = plan.context.machine.torch_for(extension.binding)
        asked = [repr(extension.settings), extension.defaults.link_flags, commands]
        self._key = fingerprint(_FORMAT, __version__, asked, torch and torch.version)
        if self._is_on and (remembered := self._store.load(self._key)):
            from gpubuild.pipeline.mends.linking import ChosenMend

            for mend in (ChosenMend.named(*each) for each in remembered):
                if mend.is_still_possible(self.plan):
                    self._apply(mend)

    def _apply(self, mend: ChosenMend | None) -> bool:
        if not self._is_on or mend is None or mend in self._link_mends:
            return False
        self._link_mends.append(mend)
        self.plan = mend.applied_to(self.plan)
        return True

    def mend_link(self, failure: StepFailed) -> bool:
        """Change the plan so that the link may succeed, and say whether that was possible."""
        from gpubuild.pipeline.mends.linking import mend_for_link_error

        return self._apply(mend_for_link_error(failure.outcome.log))

    def mend_loading(self, faults: LoadFaults) -> bool:
        """Change the plan so that the library may load, and say whether that was possible."""
        from gpubuild.pipeline.mends.linking import mend_for_faults

        return self._apply(mend_for_faults(self.plan, faults))

    def forgone_edit(self, faults: LoadFaults) -> str | None:
        """The edit for the mend that --no-mend has ruled out, if there is one."""
        from gpubuild.pipeline.mends.linking import mend_for_faults

        mend = None if self._is_on else mend_for_faults(self.plan, faults)
        return mend.edit if mend else None

    def for_stamp(self) -> list[dict[str, str]]:
        by_source = sorted(self.sources.applied.items())
        return [
            *(
                # A source outside the project has an absolute path, and the stamp holds none.
                {"mend": name, "source": path.rpartition("/")[2] if path[0] == "/" else path}
                for path, mends in by_source
                for name in sorted(mend.name for mend in mends)
            ),
            *({"mend": mend.name} for mend in self._link_mends),
        ]

    def finish(self) -> None:
        """Remember the mends of an extension that is now built, and tell the user of them."""
        listed = [[mend.row.name, mend.argument] for mend in self._link_mends]
        if listed and listed != self._store.load(self._key):
            self._store.save(self._key, listed)
        for subject, mend in self._subjects():
            self.plan.context.note(
                f"mended {subject}: {mend.done}. To make that permanent, {mend.edit}"
            )

    def _subjects(self) -> Iterator[tuple[str, SourceMend | ChosenMend]]:
        paths_by_mend: dict[SourceMend, list[str]] = {}
        for path, mends in sorted(self.sources.applied.items()):
            for mend in mends:
                paths_by_mend.setdefault(mend, []).append(path)
        for mend, paths in paths_by_mend.items():
            rest = len(paths) - _SOURCES_NAMED
            yield (
                ", ".join(paths[:_SOURCES_NAMED]) + (f" and {rest} more" if rest > 0 else ""),
                mend,
            )
        yield from ((self.plan.extension.name, mend) for mend in self._link_mends)
