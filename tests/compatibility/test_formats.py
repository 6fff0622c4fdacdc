"""What a release wrote can still be read, and what reads its output can read today's."""

import functools
import hashlib
import json
import os
import sysconfig

import pytest
from compatibility.harness import RELEASES, Project, read, recorded, unmet

pytestmark = pytest.mark.xdist_group("compatibility-formats")
each_release = pytest.mark.parametrize("release", RELEASES)
COMPILE = ("compile", "answer.cpp", "-o", "answer.so")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    @functools.cache
    def play(release):
        cases = read(RELEASES[release] / "outputs.json")
        return cases, Project(tmp_path_factory.mktemp("outputs")).play(cases)

    def of(release, name):
        """The case, the release's output and today's."""
        case, outcome = (each[name] for each in play(release))
        assert not unmet(case, outcome), outcome["stderr"]
        old = (RELEASES[release] / "outputs" / name).read_text()
        return case, old, outcome["kept" if "keep" in case else "stdout"]

    return of


def outputs_ending(suffix):
    found = [each for each in recorded("outputs.json") if each[1].endswith(suffix)]
    return pytest.mark.parametrize(("release", "name"), found)


def kind(value):
    # JSON has one type of number, so a time of 0 is of the same kind as one of 0.5.
    return float if type(value) is int else type(value)


def assert_same_shape(new, samples, path):
    """`samples` holds every value that the release wrote in this place."""
    known = [each for each in samples if each is not None]
    if not known or (new is None and len(known) < len(samples)):
        return  # a null says nothing of the type that the key has on another machine
    assert kind(new) in map(kind, known), path
    if isinstance(new, dict):
        for key in set.intersection(*map(set, known)):
            assert key in new, f"{path}.{key} is gone"
            assert_same_shape(new[key], [each[key] for each in known], f"{path}.{key}")
    elif isinstance(new, list):
        for item in new:
            assert_same_shape(item, [old for each in known for old in each], f"{path}[]")


def holds(new, old):
    """Whether `new` is `old`, but for keys that were added."""
    if isinstance(old, dict) and isinstance(new, dict):
        return all(key in new and holds(new[key], old[key]) for key in old)
    if isinstance(old, list) and isinstance(new, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def assert_compatible(new, old, varies):
    assert_same_shape(new, [old], "")
    for key in old.keys() - set(varies):
        assert holds(new[key], old[key]), f"{key} was {old[key]!r}, and is {new[key]!r}"


@outputs_ending(".json")
def test_json_keeps_its_keys_types_and_version(outputs, release, name):
    case, old, new = outputs(release, name)
    old, new, varies = json.loads(old), json.loads(new), case.get("varies", ())
    assert_compatible(new, old, varies)
    # An empty list would pass for any shape. Only notes come and go with the machine.
    assert not [key for key in old if old[key] and new[key] == [] and key != "notes"]


@outputs_ending(".txt")
def test_cargo_gets_the_same_directives(outputs, release, name):
    def directives(text):
        """The system's headers and the words of a warning depend on the machine."""
        found = set()
        for line in text.splitlines():
            directive, _, value = line.partition("=")
            varies = directive == "cargo:warning" or value.startswith("/")
            found.add((directive, None if varies else value))
        return found

    old, new = map(directives, outputs(release, name)[1:])
    assert not old - new
    # Watching more is harmless, but another cfg would change what the crate compiles.
    assert {directive for directive, _ in new - old} <= {"cargo:rerun-if-env-changed"}


@outputs_ending(".d")
def test_the_depfile_keeps_its_form(outputs, release, name):
    def rules(text):
        """Each target's prerequisites as they are escaped, less the system's headers."""
        found = {}
        for rule in text.replace(" \\\n  ", "\0").splitlines():
            target, *needs = rule.split("\0")
            found[target] = {each for each in needs if not each.startswith("/")}
        return {target: needs for target, needs in found.items() if not target.startswith("/")}

    old, new = map(rules, outputs(release, name)[1:])
    assert new == old


def inspected(project):
    return json.loads(project.gpubuild("inspect", "answer.so", "--json").stdout)


@each_release
def test_inspect_reads_the_whole_of_a_released_stamp(project, release):
    project.add(RELEASES[release] / "stamp")
    old, new = read(project.root / "inspect.json"), inspected(project)
    assert new["stamp"] == old["stamp"]
    # Which libraries are found, and so the verdict, depends on the machine.
    assert new["needed"].keys() == old["needed"].keys()
    old |= {"needed": {}, "loads": None}
    assert_compatible(new, old, varies=["unresolved", "loads", "runs", "problems", "notes"])


@each_release
def test_a_new_stamp_says_the_same_of_the_same_build(project, release):
    project.add_torch_libraries()
    project.gpubuild(*read(RELEASES[release] / "release.json")["stamped"])
    old, new = read(RELEASES[release] / "stamp/inspect.json")["stamp"], inspected(project)["stamp"]
    assert_compatible(new, old, varies=["gpubuild", "python", "compiler", "toolkit", "flags"])
    assert new["python"] == sysconfig.get_python_version()
    assert new["toolkit"].startswith("CUDA ")
    assert "-DEXTRA=1" in new["flags"]["host"] and "-DEXTRA=1" in new["flags"]["device"]
    assert new["flags"]["link"] == old["flags"]["link"]


@pytest.fixture
def built_in_place(project, release):
    """The project as the release left it, had it run under this Python."""
    project.add(RELEASES[release] / "guard", "pkg")
    then = read(RELEASES[release] / "release.json")["ext_suffix"]
    now = sysconfig.get_config_var("EXT_SUFFIX")
    (project.root / f"pkg/native.bin{then}").rename(project.root / f"pkg/native.bin{now}")
    guard = project.root / "pkg/native.py"
    guard.write_text(guard.read_text().replace(then, now))
    return project


@each_release
def test_a_build_in_place_replaces_a_released_guard_and_binary(built_in_place):
    """A guard that is not recognised counts as the user's own file, and stops the build."""
    built_in_place.write("include/base.h", "#define BASE 7\n")
    built_in_place.gpubuild("build", "--enable", "pkg.extra")
    code = "from pkg import native, extra; print(native.library.answer(), extra.library.answer())"
    assert built_in_place.python(code) == "7 7"
    assert len(list(built_in_place.root.glob("pkg/native*.so"))) == 1


@each_release
def test_skipping_an_extension_removes_its_released_binary(built_in_place):
    built_in_place.gpubuild("build", "--disable", "all")
    assert not list(built_in_place.root.glob("pkg/*.so"))
    code = "try: import pkg.native\nexcept ImportError as error: print(error.skipped)"
    assert built_in_place.python(code) == "True"


@each_release
def test_a_released_cache_is_measured_trimmed_and_cleared(project, release):
    def on_disk():
        return [path for path in project.cache.rglob("*") if path.is_file()]

    project.add(RELEASES[release] / "cache", "cache")
    before = read(RELEASES[release] / "release.json")["cache"]
    info = json.loads(project.gpubuild("cache", "info", "--json").stdout)
    assert {key: info[key] for key in before} == before
    *older, newest = sorted(project.cache.glob("v*/records/*/*"))
    for path in set(on_disk()) - {newest}:
        os.utime(path, (0, 0))
    project.gpubuild("cache", "trim", "--max-size", newest.stat().st_size)
    assert [path for path in (*older, newest) if path.exists()] == [newest]
    project.add(RELEASES[release] / "cache", "cache")
    project.gpubuild("cache", "clear")
    # The entries are all in folders of their kind. Beside those lies only a tally.
    assert not [path for path in on_disk() if path.parent.parent != project.cache]


@each_release
@pytest.mark.parametrize(("sample", "folder"), [("cache", "cache"), ("shared-cache", "team")])
def test_a_build_on_a_released_cache_is_right(project, release, sample, folder):
    """Entries hit only with the compiler that made them, so a miss is no fault."""
    project.add(RELEASES[release] / sample, folder)
    for base in (42, 7):
        project.write("include/base.h", f"#define BASE {base}\n")
        project.gpubuild(*COMPILE, "--remote-cache", project.root / "team")
        assert project.call("answer.so") == base


def bundles(folder):
    """The path, header and payload of each bundle, which docs/cache.md describes."""
    for path in sorted(folder.glob("v*/*/*")):
        _, header, payload = path.read_bytes().split(b"\n", 2)
        yield path, json.loads(header), payload


@each_release
def test_a_released_bundle_unpacks(project, release):
    """Keys hold the compiler's digest, so the bundle is filed under a key of this machine's.

    That key is of a source whose answer is 7. The answer 42 can come only from the bundle.
    """
    if sysconfig.get_platform() != "linux-x86_64":
        pytest.skip("the recorded object file is for Linux on x86-64")
    team, sample = project.root / "team", RELEASES[release] / "shared-cache"
    project.write("include/base.h", "#define BASE 7\n")
    project.gpubuild(*COMPILE, "--remote-cache", team)
    if os.listdir(team) != os.listdir(sample):
        pytest.skip("the shared cache has moved on to another folder, and never reads this one")
    [(path, today, _)], [(_, header, payload)] = bundles(team), bundles(sample)
    body = json.dumps(header | {"key": today["key"]}).encode() + b"\n" + payload
    path.write_bytes(hashlib.sha256(body).hexdigest().encode() + b"\n" + body)
    project.gpubuild(*COMPILE, "--remote-cache", team, env={"GPUBUILD_CACHE_DIR": "empty"})
    assert project.call("answer.so") == 42
