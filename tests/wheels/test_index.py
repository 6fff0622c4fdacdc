"""`gpubuild index`, as pip, uv and a browser see it on a loopback server."""

import hashlib
import html
import re
import shlex
import shutil
import sys

import pytest
from browser import in_browser
from click.testing import CliRunner
from install_support import BOTH_INSTALLERS, without_indexes, write_wheel
from table_support import Venv
from wheels_support import serving

from gpubuild.cli import _gpubuild
from gpubuild.pyproject.shipping.archives import Member, read_wheel
from gpubuild.pyproject.shipping.archives import write_wheel as rewrite_wheel

MARKUP = "\"'><img src=x onerror=alert(1)>&amp;"


def add(work, cuda, torch, version="1.0", name="My_Pkg"):
    label = f"cu.{cuda}.torch.{torch}"
    files = {"my_pkg.py": f"print({label!r})"}
    return write_wheel(work.root / "in", name, f"{version}+{label}", files, [f"torch=={torch}.*"])


def index(work, *flags, status=0):
    arguments = ["index", str(work.root / "in"), "-o", str(work.root / "site"), *flags]
    done = CliRunner().invoke(_gpubuild, arguments)
    assert done.exit_code == status, done.output
    return done.output


def page(work, folder=""):
    return (work.root / "site" / folder / "index.html").read_text()


def commands(text):
    codes = re.findall(r"<code>(pip install .*?)</code>", text)
    return [shlex.split(html.unescape(re.sub("<.*?>", "", code))) for code in codes]


@pytest.fixture
def three(work):
    return [add(work, "12.8", "2.9"), add(work, "12.8", "2.10"), add(work, "13.0", "2.10")]


@pytest.mark.parametrize("installer", BOTH_INSTALLERS)
def test_an_installer_picks_the_wheel_for_its_torch(work, three, installer, monkeypatch):
    without_indexes(monkeypatch)
    for version in ("2.9.1", "2.10.0"):
        write_wheel(work.root / "torches", "torch", version, {})
    write_wheel(work.root / "in", "companion", "1", {})
    python = Venv(work.root / "venv").python
    tool = ["uv", "pip"] if installer == "uv" else [sys.executable, "-m", "pip", "--python", python]
    target = ["--python", python] if installer == "uv" else []

    with serving(work.root / "site") as (url, requests):
        index(work, "--url", url)

        def install(*words, status=0):
            options = ["--no-cache-dir", "--force-reinstall", "--find-links=torches"]
            argv = [*tool, "install", *target, *options, f"--index-url={url}/simple/cu128/", *words]
            work.run(*argv, status=status)
            return work.run(python, "-m", "my_pkg").stdout.strip()

        assert install("my-pkg", "companion") == "cu.12.8.torch.2.10"
        requests.clear()
        assert install("my-pkg", "torch==2.9.*") == "cu.12.8.torch.2.9"
        # The wheel for the other torch was ruled out by its metadata alone.
        assert all(path.endswith(".metadata") for path in requests if "torch.2.10" in path)
        assert install(three[1], "torch==2.9.*", status=1) == "cu.12.8.torch.2.9"
        assert install(*commands(page(work))[1][2:]) == "cu.13.0.torch.2.10"


def test_each_link_has_the_hashes_of_the_wheel_and_of_its_metadata(work, three):
    index(work)
    (link,) = re.findall("<a .*</a>", page(work, "simple/cu130/my-pkg"))
    metadata = (work.root / f"site/wheels/{three[2].name}.metadata").read_bytes()
    assert metadata == read_wheel(three[2])["My_Pkg-1.0+cu.13.0.torch.2.10.dist-info/METADATA"].data
    assert f'.whl#sha256={hashlib.sha256(three[2].read_bytes()).hexdigest()}"' in link
    assert f'data-core-metadata="sha256={hashlib.sha256(metadata).hexdigest()}"' in link
    assert 'href="my-pkg/"' in page(work, "simple/cu130")


def test_the_site_keeps_earlier_wheels_and_the_front_page_has_the_latest(work, three):
    index(work)
    shutil.rmtree(work.root / "in")
    add(work, "12.8", "2.9", "1.1")
    add(work, "12.8", "2.10", "2.0rc1")
    (work.root / "site/wheels" / three[2].name).unlink()
    assert "lists 4 wheels" in index(work, "--url=https://example.org/it's/")
    tail = ["--extra-index-url", "https://example.org/it%27s/simple/cu128/"]
    assert commands(page(work)) == [
        ["pip", "install", "my-pkg==1.0+cu.12.8.torch.2.10", "torch==2.10.*", *tail],
        ["pip", "install", "my-pkg==1.1+cu.12.8.torch.2.9", "torch==2.9.*", *tail],
    ]
    assert not (work.root / "site/simple/cu130").exists()
    assert len(list(work.root.glob("site/wheels/*"))) == 8
    write_wheel(work.root / "in", "My_Pkg", "1.1+cu.12.8.torch.2.9", {"other.py": ""})
    assert "replaced another file of that name" in index(work)


def test_a_bad_wheel_or_a_page_of_the_users_stops_it_before_anything_is_written(work):
    assert "there is no wheel in" in index(work, status=2)
    wheel = add(work, "12.8", "2.9")
    work.write("site/index.html", "mine")
    assert "was not written by gpubuild" in index(work, status=2)
    assert "is not the address of a folder" in index(work, "--url=example.org", status=2)
    renamed = wheel.rename(wheel.with_name("my_pkg-2.0-py3-none-any.whl"))
    assert "so it was renamed" in index(work, status=2)
    renamed.write_bytes(renamed.read_bytes()[:100])
    assert f"{renamed} is no wheel" in index(work, status=2)
    assert [path.read_text() for path in (work.root / "site").iterdir()] == ["mine"]


@pytest.fixture
def with_markup(work, three):
    """A build tag and a bound on Python may hold any text."""
    members = read_wheel(three[0])
    path = next(path for path in members if path.endswith("METADATA"))
    members[path] = Member(members[path].data + f"Requires-Python: {MARKUP}\n".encode())
    rewrite_wheel(
        work.root / "in" / three[0].name.replace("-py3", f"-1{MARKUP}-py3"), members, 2**30
    )


def test_names_stay_text(work, with_markup):
    index(work, f"--url=https://example.org/{MARKUP}")
    links = page(work, "simple/cu128/my-pkg")
    assert "<img" not in links + page(work) and html.unescape(links).count(MARKUP) == 2


@pytest.mark.servers
def test_a_browser_fills_in_the_address_and_shows_names_as_text(work, with_markup):
    index(work)
    with serving(work.root) as (url, _):
        front = in_browser(work, f"{url}/site/index.html?from=here").stdout
        links = in_browser(work, f"{url}/site/simple/cu128/my-pkg/").stdout
    assert [command[-1] for command in commands(front)] == [
        f"{url}/site/simple/{cuda}/" for cuda in ("cu130", "cu128", "cu128")
    ]
    assert "&lt;img src=x onerror=alert(1)&gt;&amp;amp;-py3-none-any.whl</a>" in links
