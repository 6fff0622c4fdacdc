"""Reading what the user asks for, and choosing the rounds from it, without an installer."""

import functools
import http.server
import threading

import pytest
from table_support import Venv

from gpubuild.environment import Environment
from gpubuild.errors import UsageError
from gpubuild.inject.installed import installed_in, origin_of
from gpubuild.inject.installer import find_installer, target_python
from gpubuild.inject.requirements import read_request
from gpubuild.inject.rounds import Rounds

LIST = """\
# Für die GPU \\
--extra-index-url https://example.org/cu124  # it's torch's
Torch == 2.6.0+cu124 \\
    --hash=sha256:aa \\
\t--hash=sha256:bb
    # via ext

ext[all]>=1 ; os_name == "posix"\t# the extension
-e git+https://example.org/a.git@v1#egg=Some_Name
last \\"""


@pytest.fixture
def read(work, monkeypatch):
    monkeypatch.chdir(work.root)
    return lambda *words: read_request(words, Environment.current(), work.root)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_a_list_however_it_was_saved(work, read, encoding, newline):
    (work.root / "a list.txt").write_bytes(LIST.replace("\n", newline).encode(encoding))
    request = read("-r", "a list.txt")
    assert [each.name for each in request.wanted] == ["torch", "ext", "some-name", "last"]
    torch, extension, *_ = request.wanted
    assert torch.line.split()[3:] == ["--hash=sha256:aa", "--hash=sha256:bb"]
    assert torch.as_constraint == "torch==2.6.0+cu124"
    assert extension.as_constraint == 'ext>=1 ; os_name == "posix"'
    assert request.file_options == ["--extra-index-url https://example.org/cu124"]


@pytest.mark.parametrize(
    ("line", "name", "is_source"),
    [
        (
            "https://example.org/torch-2.6.0%2Bcu124-cp311-cp311-linux_x86_64.whl#sha256=a",
            "torch",
            0,
        ),
        ("torch @ https://example.org/torch-2.6.0-py3-none-any.whl?download=1", "torch", 0),
        ("flash_attn-2-py3-none-any.whl", "flash-attn", 0),
        ("ext-1.tar.gz", None, 1),
        ("submodules/knn[extra]", None, 1),
        ("-e knn", None, 1),
        ("ext @ git+ssh://git@example.org/a.git", "ext", 1),
    ],
)
def test_paths_and_urls(work, read, line, name, is_source):
    (wanted,) = read("-r", str(work.write("list.txt", line))).wanted
    assert (wanted.line, wanted.name, wanted.is_source) == (line, name, is_source)


def test_a_password_in_a_variable_is_not_written_down(work, read, monkeypatch):
    monkeypatch.setenv("TOKEN", "secret")
    work.write(
        "list.txt", "-i https://${TOKEN}@example.org\na @ https://${TOKEN}@example.org/a.zip"
    )
    request = read("-r", "list.txt")
    assert "secret" not in request.file_options[0] + request.wanted[0].line
    assert request.option_words == ["-i", "https://secret@example.org"]


def test_packages_among_the_options(read):
    request = read("a", "--no-deps", "b", "--no-binary", "c", "--exact", "-Ck=v", "--group", "g")
    assert [each.name for each in request.wanted] == ["a", "b"]
    assert request.options == ["--no-deps", "--no-binary", "c", "-Ck=v"]
    assert len(request.arguments) == 9


def test_a_list_on_a_server(work, read):
    work.write("lists/all.txt", "ext\n-c pins.txt")
    work.write("lists/pins.txt", "torch<2.7")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=work.root)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        request = read("-r", f"http://127.0.0.1:{server.server_port}/lists/all.txt")
        server.shutdown()
    assert [each.line for each in (*request.wanted, *request.constraints)] == ["ext", "torch<2.7"]


def test_a_list_that_is_not_there(work, read):
    work.write("a/list.txt", "-r absent.txt")
    with pytest.raises(UsageError, match=r"a/absent\.txt cannot be read"):
        read("-r", "a/list.txt")


def test_a_repository_is_known_whatever_its_revision():
    recorded = origin_of("https://example.org/team/ext")[0]
    assert origin_of("git+https://me:pw@example.org/team/ext.git@a/b#subdirectory=x") == (
        recorded,
        "x",
    )
    assert origin_of("git+ssh://git@example.org/team/other.git")[0] != recorded


@pytest.fixture
def rounds(work, read):
    """The rounds for a list, in an environment where these are installed."""
    target = Venv(work.root / "venv")
    local, portable = "cp311-cp311-linux_x86_64", "cp311-cp311-manylinux_2_28_x86_64"
    for name, version, tag, installer in [
        ("torch", "2.6.0+cu124", local, "pip"),
        ("built", "1", local, "pip"),
        ("prebuilt", "1+pt26cu124", local, "pip"),
        ("portable", "1", portable, "uv"),
        ("from_conda", "1", local, "conda"),
    ]:
        info = target.site / f"{name}-{version}.dist-info"
        work.write(info / "METADATA", f"Name: {name}\nVersion: {version}\n")
        work.write(info / "WHEEL", f"Tag: {tag}\n")
        work.write(info / "INSTALLER", f"{installer}\n")
        work.write(info / "RECORD", f"{name}.so,,")
        work.write(target.site / f"{name}.so", "\0libc10.so\0")
    environment = Environment.current()
    installer = find_installer(environment, target_python(environment, target.python), "pip")

    def for_list(text, *words):
        work.write("list.txt", text.replace(" ", "\n"))
        return Rounds(installer, read("-r", "list.txt", *words), work.root)

    return for_list


def test_when_the_installed_torch_may_be_replaced(work, rounds):
    def may_be_replaced(*request):
        chosen = rounds(*request)
        chosen.first(chosen.possible_wheels())
        return "torch==2.6.0+cu124" not in (work.root / "constraints.txt").read_text()

    for text in ("torch", "torch==2.6.0", "torchvision>=0.1", "torch==2.5;os_name=='nt'", "other"):
        assert not may_be_replaced(f"ext {text}"), text
    for text in ("torch==2.6.0+cpu", "torch>=2.7", "torchaudio==2.5.0", "-cpins.txt"):
        work.write("pins.txt", "torch<2.6")
        assert may_be_replaced(f"ext {text}"), text
    assert may_be_replaced("ext torch", "-U") and not may_be_replaced("ext other", "-U")


def test_only_what_was_built_here_is_built_again(work, rounds):
    def again(*request):
        return rounds(*request).again() and (work.root / "requirements.txt").read_text().split()

    everything = "torch built prebuilt portable from-conda"
    assert again(everything) == ["built"]
    assert again(everything, "--no-binary", "portable") == ["built", "portable"]
    assert again("built", "torch", "prebuilt") == ["built", "prebuilt"]
    assert again(everything, "--target", "elsewhere") is None
    prebuilt = installed_in(rounds("").installer.python)["prebuilt"]
    prebuilt.mark_as_built_here()
    assert again(everything) == ["built", "prebuilt"]
    assert (prebuilt.folder / "RECORD").read_text().splitlines() == [
        "prebuilt.so,,",
        f"{prebuilt.folder.name}/gpubuild.json,,",
    ]
