"""The `requires` entry that `new` and `migrate` write."""

import json
import re
import shutil

import pytest
import tomli
from packaging.requirements import Requirement
from table_support import Venv, link_gpubuild

from gpubuild.pyproject.origin import origin_of_record
from support import REPOSITORY

GIT = {"vcs_info": {"vcs": "git", "commit_id": "abc123", "requested_revision": "main"}}
ARCHIVE = {"archive_info": {"hashes": {"sha256": "f00"}}}


def requires(folder):
    return tomli.loads((folder / "pyproject.toml").read_text())["build-system"]["requires"]


@pytest.mark.parametrize(
    ("url", "more", "expected"),
    [
        ("https://example.org/g.git", GIT, "git+https://example.org/g.git@abc123"),
        ("https://me:SECRET@example.org:8/g", GIT, "git+https://example.org:8/g@abc123"),
        ("https://SECRET@example.org/g", GIT, "git+https://example.org/g@abc123"),
        ("ssh://git@example.org/g", GIT, "git+ssh://git@example.org/g@abc123"),
        ("ssh://git:SECRET@example.org/g", GIT, "git+ssh://git@example.org/g@abc123"),
        ("https://example.org/g.whl?key=SECRET", ARCHIVE, "https://example.org/g.whl#sha256=f00"),
        (
            "https://example.org/all.tar.gz",
            ARCHIVE | {"subdirectory": "tools/g"},
            "https://example.org/all.tar.gz#sha256=f00&subdirectory=tools/g",
        ),
    ],
)
def test_a_url_is_written_without_credentials(url, more, expected):
    origin = origin_of_record(json.dumps({"url": url, **more}))
    assert Requirement(origin.requirement).url == expected
    assert bool(origin.warning) == ("SECRET" in url) and "SECRET" not in str(origin)


@pytest.mark.parametrize("more", [{"dir_info": {}}, ARCHIVE])
def test_a_local_origin_counts_while_it_exists(work, more):
    path = work.write("my dir; é/g.whl", "")
    record = json.dumps({"url": path.as_uri(), **more})
    assert Requirement(origin_of_record(record).requirement).url == path.as_uri()
    path.unlink()
    assert f"{path}, which is gone" in origin_of_record(record).warning


@pytest.mark.parametrize("record", [None, "", "[]", '{"url": "http://["}'])
def test_an_unknown_origin_never_gives_the_bare_name(record):
    origin = origin_of_record(record)
    assert Requirement(origin.requirement).url and "fix:" in origin.warning


def test_no_example_or_page_requires_the_bare_name():
    files = [*REPOSITORY.glob("examples/*/pyproject.toml"), *REPOSITORY.glob("docs/*.md")]
    entries = re.findall(r'requires = \["(gpubuild[^"]*)', "".join(f.read_text() for f in files))
    assert len(entries) > 5 and all(Requirement(entry).url for entry in entries)


@pytest.mark.follows("replace file:///path/to/gpubuild with")
@pytest.mark.slow
def test_a_new_project_installs_with_isolation(work):
    source = work.root / "gpubuild source"
    shutil.copytree(REPOSITORY / "src", source / "src", ignore=shutil.ignore_patterns("*.egg-info"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(REPOSITORY / name, source)
    tool, env = Venv(work.root / "tool", "pip"), {"PYTHONPATH": None}
    link_gpubuild(tool.site)
    (tool.site / "gpubuild").unlink()
    install = ("-m", "pip", "install", "--no-deps")
    work.run(tool.python, *install, "--no-build-isolation", source, env=env)
    work.run(tool.python, "-m", "gpubuild", "new", "my-ops", env=env)
    assert requires(work.root / "my-ops") == [f"gpubuild @ {source.as_uri()}"]

    # With no record of its origin, following the fix gives the same entry.
    next(tool.site.glob("gpubuild-*/direct_url.json")).unlink()
    said = work.run(tool.python, "-m", "gpubuild", "new", "other", env=env).stderr
    placeholder = re.search(r"fix: .* replace (\S+) with", said)[1]
    table = work.root / "other/pyproject.toml"
    table.write_text(table.read_text().replace(placeholder, source.as_uri()))
    assert requires(work.root / "other") == requires(work.root / "my-ops")

    target = Venv(work.root / "target", "torch", "pip")
    work.run(target.python, *install, "./other", env=env | {"GPUBUILD_ARCH": "9.0"})
    use = "import other._C, other, torch; print(other.saxpy(2, torch.ones(1), torch.ones(1)))"
    assert work.run(target.python, "-c", use, env=env).stdout == "tensor([3.])\n"
