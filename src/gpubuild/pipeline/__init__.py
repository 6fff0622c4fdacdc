"""The one way through: Project -> resolve -> plan -> execute -> check -> place."""

from gpubuild.pipeline.session import Built, plan_project, run_build

__all__ = ["Built", "plan_project", "run_build"]
