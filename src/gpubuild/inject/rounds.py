"""One `gpubuild install` as several runs of the installer.

An installer builds everything before it installs anything, and skips what is installed already. So:

1. The wheels go in first. Builds then find the torch and the numpy that they will run with.
2. The command runs as the user gave it, with torch pinned.
3. Whatever comes from source, and was skipped as installed already, is built again.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from gpubuild.inject.installed import Installed, installed_in, origin_of
from gpubuild.inject.installer import Installer
from gpubuild.inject.requirements import Request, Wanted

# Each release of these requires one release of torch, so to pin one of them is to choose a torch.
TORCH_FAMILY = ("torch", "torchvision", "torchaudio")
# With these options, the environment's own packages are not the installer's to change.
_ELSEWHERE = ("--dry-run", "-t", "--target", "--prefix", "--root")
_LOWER_BOUNDS = (">", ">=", "!=")


class Rounds:
    """Makes the command of each round, from what is installed when it is asked."""

    def __init__(self, installer: Installer, request: Request, scratch: Path) -> None:
        self.installer, self._request, self._scratch = installer, request, scratch
        self._wanted = [each for each in request.wanted if each.applies_to(installer.python)]
        self._at_start = self._before_builds = self._installed()
        self._torch_at_start = self._torch_pin()

    def _installed(self) -> dict[str, Installed]:
        return installed_in(self.installer.python)

    def _file(self, option: str, lines: Iterable[str]) -> list[str]:
        """Write a requirements or constraints file, and give the option that names it."""
        path = self._scratch / f"{option.lstrip('-')}s.txt"
        text = "".join(f"{line}\n" for line in lines)
        # Without the mark, an old pip would read it in the locale's encoding.
        path.write_text(text, "utf-8" if text.isascii() else "utf-8-sig")
        return [option, str(path)] if text else []

    def _torch_pin(self) -> list[str]:
        torch = self._installed().get("torch")
        return [f"torch=={torch.version}"] if torch else []

    def _part(self, lines: Iterable[str], constraints: Iterable[str], *more: str) -> list[str]:
        """The command for some of the requirements, with all the options and constraints."""
        request = self._request
        return [
            *self.installer.for_builds(self._scratch),
            *request.options,
            *(option for option in more if not request.has_option(option)),
            *self._file("--requirement", [*request.file_options, *lines]),
            *self._file("--constraint", [*(w.line for w in request.constraints), *constraints]),
        ]

    @property
    def has_sources(self) -> bool:
        return any(each.is_source for each in self._wanted)

    def possible_wheels(self) -> list[Wanted]:
        """What the first round starts with. It is empty where there is no need for that round."""
        names = {each.name for each in self._wanted}
        is_alone = len(self._wanted) == 1 and names.isdisjoint(TORCH_FAMILY)
        if is_alone or self._request.has_option(*_ELSEWHERE):
            return []
        wheels = [each for each in self._request.wanted if not each.is_source]
        # pip tries them in order, and so meets every sdist before it downloads torch.
        return sorted(wheels, key=lambda each: each.name in TORCH_FAMILY)

    def _asks_for_another_torch(self) -> bool:
        torch = self._at_start.get("torch")
        python = self.installer.python
        for each in (*self._wanted, *self._request.constraints):
            if torch is None or each.name not in TORCH_FAMILY or not each.applies_to(python):
                continue
            if each.location or self._request.has_option("-U", "--upgrade"):
                return True
            if each.name == "torch":
                if not each.specifier.contains(torch.version, prereleases=True):
                    return True
            elif any(bound.operator not in _LOWER_BOUNDS for bound in each.specifier):
                return True
        return False

    def first(self, wheels: Sequence[Wanted]) -> list[str]:
        """The command that installs `wheels`, in versions that suit the other requirements."""
        others = [w for w in self._request.wanted if w not in wheels and w.name and w.specifier]
        constraints = [each.as_constraint for each in others]
        if not self._asks_for_another_torch():
            constraints += self._torch_pin()
        # A list with hashes names every dependency, and may name none that has no hash.
        more = ["--no-deps"] if self._request.has_hashes else []
        return self._part([each.line for each in wheels], constraints, *more)

    def main(self) -> list[str]:
        """The user's command. Built against this torch, a package must not pull in another."""
        self._before_builds = self._installed()
        pin = self._file("--constraint", self._torch_pin())
        return [*self.installer.for_builds(self._scratch), *pin, *self._request.arguments]

    def again(self) -> list[str] | None:
        """The command that builds what the main round skipped, or None if it skipped nothing."""
        if self._request.has_option(*_ELSEWHERE):
            return None
        now = self._installed()
        lines, versions = [], []
        for each in (*self._wanted, *self._dependencies(now)):
            name = _name_when_installed(each, now) or ""
            if each.is_source:
                if name not in now or now[name] == self._before_builds.get(name):
                    lines.append(each.line)
            elif self._is_skipped_sdist(each, now.get(name)):
                lines.append(each.line)
                if not now[name].origin and "+" not in now[name].version:
                    versions.append(f"{name}=={now[name].version}")
        if not lines:
            return None
        return self._part(dict.fromkeys(lines), versions, "--force-reinstall", "--no-deps")

    def _is_skipped_sdist(self, wanted: Wanted, found: Installed | None) -> bool:
        """Whether this name was installed before the command began, and may be an sdist."""
        if not found or found != self._at_start.get(wanted.name or ""):
            return False
        if wanted.location or wanted.name in TORCH_FAMILY:
            return False
        values = ",".join(self._request.values_of("--no-binary")).split(",")
        if wanted.is_typed or wanted.name in {canonicalize_name(each) for each in values}:
            return True
        # A checkout that the user installed by hand stays in the place of the index's release.
        return not found.origin and found.was_built_here

    def _dependencies(self, now: Mapping[str, Installed]) -> list[Wanted]:
        """The extensions that the requirements depend on, and that are not listed themselves."""
        if self._request.has_option("--no-deps"):
            return []
        seen = {_name_when_installed(each, now) for each in self._wanted}
        waiting, extensions = [name for name in now if name in seen], []
        while waiting:
            for needed in now[waiting.pop()].requires:
                name = canonicalize_name(needed.name)
                line = f"{name} @ {needed.url}" if needed.url else name
                wanted = Wanted(line, name, location=needed.url, marker=needed.marker)
                if name in now and name not in seen and wanted.applies_to(self.installer.python):
                    seen.add(name)
                    waiting.append(name)
                    if wanted.is_source or now[name].was_built_here:
                        extensions.append(wanted)
        return extensions

    def remember(self, built: Iterable[str]) -> None:
        """Mark the sdists that were just installed, so that the next command builds them again."""
        now = self._installed()
        for name in built:
            if name in now and now[name] != self._before_builds.get(name) and not now[name].origin:
                now[name].mark_as_built_here()

    def left_behind(self) -> list[str]:
        """The extensions that were not built again, although this command replaced their torch."""
        now = self._installed()
        if self._torch_at_start in ([], self._torch_pin()):
            return []
        kept = (name for name, found in now.items() if found == self._at_start.get(name))
        return [name for name in kept if now[name].has_extension]


def _name_when_installed(wanted: Wanted, installed: Mapping[str, Installed]) -> str | None:
    if wanted.name or not wanted.location:
        return wanted.name
    origin = origin_of(wanted.location)
    return next((name for name, found in installed.items() if found.origin == origin), None)
