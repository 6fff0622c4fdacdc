"""Frozen data that describes a build. No I/O."""

from gpubuild.model.options import Options
from gpubuild.model.project import Choice, Extension, Project, Source
from gpubuild.model.settings import Settings

__all__ = ["Choice", "Extension", "Options", "Project", "Settings", "Source"]
