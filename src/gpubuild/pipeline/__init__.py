"""The one way through a build: a `Session` plans a `Project`, and then executes the plans."""

from gpubuild.pipeline.execute import Built
from gpubuild.pipeline.session import Session, open_session, plan_project, run_build

__all__ = ["Built", "Session", "open_session", "plan_project", "run_build"]
