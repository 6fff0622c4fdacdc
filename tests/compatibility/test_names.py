"""Every command, flag, Python name, table key, setting and variable of a release still works.

Additions are welcome, as long as nobody has to use them.
"""

import functools

import pytest
from compatibility.harness import RELEASES, Project, read, recorded, unmet
from compatibility.schema import table_keys, takes_all

from support import REPOSITORY

# The tests of a release share its answers, so one worker should run them all.
pytestmark = pytest.mark.xdist_group("compatibility-names")


@pytest.fixture(scope="module")
def described(tmp_path_factory):
    names = {name for _, name in recorded("python.json")}
    return Project(tmp_path_factory.mktemp("names")).describe(sorted(names))


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    @functools.cache
    def of(release):
        cases = read(RELEASES[release] / "effects.json")
        return Project(tmp_path_factory.mktemp("effects")).play(cases)

    return of


def assert_takes_the_same(name, new, old):
    for fact in ("values", "default"):
        assert new[fact] == old[fact], f"{name}: {fact}"
    assert new["repeats"] >= old["repeats"], name
    assert new["required"] <= old["required"], name
    assert not new["choices"] or set(new["choices"]) >= set(old["choices"] or [None]), name
    assert new["min"] is None or (old["min"] is not None and new["min"] <= old["min"]), name
    assert new["max"] is None or (old["max"] is not None and new["max"] >= old["max"]), name


@pytest.mark.parametrize(("release", "command"), recorded("commands.json"))
def test_a_command_keeps_its_flags_and_arguments(described, release, command):
    old, new = read(RELEASES[release] / "commands.json")[command], described["commands"][command]
    assert not old["flags"].keys() - new["flags"].keys()
    for flag, facts in old["flags"].items():
        assert_takes_the_same(flag, new["flags"][flag], facts)
    for position, facts in enumerate(old["arguments"]):
        assert_takes_the_same(f"argument {position}", new["arguments"][position], facts)
    # A new spelling of a required flag shares that flag's facts, and asks for nothing more.
    added = [facts for facts in new["flags"].values() if facts not in old["flags"].values()]
    added += new["arguments"][len(old["arguments"]) :]
    assert not [facts for facts in added if facts["required"]]


@pytest.mark.parametrize(("release", "name"), recorded("python.json"))
def test_a_python_name_keeps_its_signature_or_value(described, release, name):
    old, new = read(RELEASES[release] / "python.json")[name], described["python"][name]
    assert new, f"{name} is gone"
    if "parameters" not in old:
        assert new["type"] == old["type"]
        if name.endswith("__all__"):
            assert set(new["value"]) >= set(old["value"])
        elif "value" in old:
            assert new["value"] == old["value"]
        return
    for parameter, facts in old["parameters"].items():
        assert new["parameters"].get(parameter, {}).items() >= facts.items(), parameter
    for parameter in new["parameters"].keys() - old["parameters"].keys() - {"*", "**"}:
        assert "default" in new["parameters"][parameter], f"{parameter} is new and required"
    assert set(new.get("bases", ())) >= set(old.get("bases", ()))
    assert new.get("attributes", {}).items() >= old.get("attributes", {}).items()


@pytest.mark.parametrize("release", RELEASES)
def test_the_schema_keeps_every_key_with_its_type_and_default(release):
    old = read(RELEASES[release] / "table.json")
    new = table_keys(read(REPOSITORY / "docs/gpubuild.schema.json"))
    assert not old.keys() - new.keys()
    for key, facts in old.items():
        assert new[key]["default"] == facts["default"], key
        assert takes_all(new[key]["forms"], facts["forms"]), key
    # A key may be required inside a table that is itself new.
    in_old_tables = [key for key in new if key.rpartition(".")[0] in {"", *old}]
    required = {key for key in in_old_tables if new[key]["required"]}
    assert required <= {key for key in old if old[key]["required"]}


@pytest.mark.parametrize(("release", "name"), recorded("effects.json"))
def test_a_setting_keeps_its_effect(outcomes, release, name):
    """The recorder has shown that each of these cases fails when its setting is left out."""
    case, outcome = read(RELEASES[release] / "effects.json")[name], outcomes(release)[name]
    assert not unmet(case, outcome), outcome["stdout"] + outcome["stderr"]
