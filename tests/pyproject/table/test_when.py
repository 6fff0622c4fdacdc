"""`when` tables: settings that depend on a variable."""

import pytest
import tomli

from gpubuild.environment import Environment
from gpubuild.errors import UsageError
from gpubuild.pyproject.shipping.sdist import build_inputs
from gpubuild.pyproject.table.read import parse_table
from gpubuild.pyproject.table.source_tree import read_tree
from gpubuild.pyproject.table.switches import read_config_settings

TABLE = """
[[tool.gpubuild.extensions]]
name = "m"
sources = ["m.c"]
macros = ["ALWAYS"]
cuda = {flags = ["-a"], archs = ["8.0"]}
when = [
    {switch = "A", macros = ["A"], std = 20, cuda = {flags = ["-b"], archs = ["9.0"]}},
    {skip-switch = "B", default = true, macros = ["NOT_B"], sources = "extra/b.c", cpu = {}},
]
"""


def parsed(text):
    return parse_table(tomli.loads(text)["tool"]["gpubuild"])


def extension(tmp_path, variables, settings=None):
    table = parsed(TABLE)
    switches = read_config_settings(settings, table, Environment(variables, tmp_path)).switches
    return switches.modes(table)[0][0]


def test_variables_and_installers_settings_add_their_keys(tmp_path):
    usual = extension(tmp_path, {})
    assert (usual.macros, usual.std, usual.cuda.flags, usual.cpu) == (
        ("ALWAYS",),
        None,
        ("-a",),
        None,
    )
    both = extension(tmp_path, {"A": "yes"}, {"B": "0"})
    assert (both.macros, both.sources) == (("ALWAYS", "A", "NOT_B"), ("m.c", "extra/b.c"))
    assert (both.std, both.cuda.flags, both.cuda.archs) == (20, ("-a", "-b"), ("9.0",))
    assert both.cpu is not None and both.switch is None


def test_the_sdist_has_what_any_variable_needs(work):
    work.write("pyproject.toml", TABLE)
    sources = {work.write("m.c", ""), work.write("extra/b.c", "")}
    assert build_inputs(read_tree(work.root)) == sources


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('switch = "A", ', "", "either switch or skip-switch"),
        ("cpu = {}", 'cpu = {name = "n"}', "cannot rename"),
        ('["9.0"]', '["nine"]', r"when\[0\]\.cuda\.archs"),
    ],
)
def test_mistakes_are_refused(old, new, message):
    with pytest.raises(UsageError, match=message):
        parsed(TABLE.replace(old, new))
