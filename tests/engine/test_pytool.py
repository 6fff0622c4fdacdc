"""The text tools' identity has to cover all their code, or an upgrade would hit a stale cache."""

import ast
import sys
from pathlib import Path

import pytest

import gpubuild
from gpubuild.engine.pytool import TOOL_SOURCES

PACKAGE = Path(gpubuild.__file__).parent
TOOLS = (
    "narrowing.tool.main",
    "narrowing.tool.shortlist",
    "backends.host.markers",
    "backends.cuda.movable_lines",
    "backends.cuda.ptxas_note",
    "backends.cuda.on_demand.archive",
    "backends.cuda.on_demand.bodies",
    "backends.hip.hipify_tool",
)


@pytest.mark.parametrize("tool", TOOLS)
def test_every_file_that_a_tool_imports_is_in_its_identity(work, tool):
    code = (
        f"import sys; sys.path.append({str(PACKAGE.parent)!r}); import gpubuild;"
        f" before = set(sys.modules); import gpubuild.{tool};"
        " new = [m for n, m in sys.modules.items() if n not in before and 'gpubuild' in n];"
        " print(*(m.__file__ for m in new), sep='\\n')"
    )
    imported = set(map(Path, work.run(sys.executable, "-ISB", "-c", code).stdout.splitlines()))
    covered = {file for pattern in TOOL_SOURCES for file in PACKAGE.glob(pattern)}
    assert imported & covered
    # The packages above a tool are imported too, and must hold nothing but their docstrings.
    for file in imported - covered:
        assert file.name == "__init__.py" and len(ast.parse(file.read_text()).body) == 1, file
