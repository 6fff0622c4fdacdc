"""Build requirements come from where the user's options say, through the same proxy."""

import contextlib
import functools
import http.server
import os
import ssl
import threading
import zipfile
from urllib.parse import urlsplit

import pytest
from table_support import Venv

from gpubuild.environment import Environment
from gpubuild.inject.indexes import index_options
from gpubuild.inject.requirements import read_request

WHEEL = "helper-1-py3-none-any.whl"
PROXIED = "/only-by-proxy"


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("--no-deps --trusted-host h -U --cert=c.pem", "--trusted-host h --cert c.pem"),
        ("--proxy p --client-cert c --target t", "--proxy p --client-cert c"),
        ("-ihere -f there --no-index", "-i here -f there --no-index"),
        ("--extra-index u --trusted=h", "--extra-index-url u --trusted-host h"),
        ("--index a=u --default-index=v --extra gpu --system", "--index a=u --default-index v"),
        ("--offline --allow-insecure-host h", "--offline --allow-insecure-host h"),
        ("-r absent.txt -e . --pre", ""),
    ],
)
def test_which_options_are_passed_on(given, kept):
    assert index_options(given.split()) == kept.split()


def test_options_in_requirements_files(work, monkeypatch):
    monkeypatch.setenv("PLACE", "there")
    first = work.write("a/first.txt", "-i ${PLACE}  # it's ours\n-r ../b/second.txt\nsix -f no\n")
    work.write("b/second.txt", "-r ../a/first.txt\n--find-links \\\n wheels\n")
    wheels = work.write("b/wheels/x", "").parent
    request = read_request(["-r", str(first)], Environment.current(), work.root)
    assert index_options(request.option_words) == [
        "-i",
        "there",
        "--find-links",
        str(wheels),
    ]


@pytest.fixture
def install(work, monkeypatch):
    """Installs a project whose build needs `helper`, which is only in the folder `index`."""
    for name in list(os.environ):
        if name.startswith(("PIP_", "UV_")) or name.lower().endswith(("_proxy", "_ca_bundle")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_DISABLE_PIP_VERSION_CHECK", "1")
    monkeypatch.setenv("UV_CACHE_DIR", str(work.root / "uv-cache"))
    page = work.write("index/helper/index.html", f'<a href="{WHEEL}">{WHEEL}</a>')
    with zipfile.ZipFile(page.with_name(WHEEL), "w") as wheel:
        info = "helper-1.dist-info"
        wheel.writestr("helper.py", "VERSION = '42'")
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: helper\nVersion: 1\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")
    work.write("sample/pyproject.toml", '[build-system]\nrequires = ["setuptools", "helper"]')
    work.write(
        "sample/setup.py",
        "import helper, setuptools\nsetuptools.setup(name='sample', version=helper.VERSION)",
    )
    target = Venv(work.root / "venv", "setuptools", "pip")

    def run(installer, *options):
        command = ("install", "./sample", "--python", target.python, "--installer", installer)
        work.gpubuild(*command, "--", *options)
        return [path.name for path in target.site.glob("sample-*")]

    return run


def test_uvs_index_by_a_relative_path(install):
    assert install("uv", "--default-index", "./index") == ["sample-42.dist-info"]


@pytest.mark.slow
def test_uvs_index_in_the_current_folders_configuration(work, install):
    work.write("uv.toml", f'[[index]]\nurl = "{(work.root / "index").as_uri()}"\ndefault = true')
    work.write("sample/uv.toml", "no-index = true")
    assert install("uv") == ["sample-42.dist-info"]


class Handler(http.server.SimpleHTTPRequestHandler):
    def translate_path(self, path):
        if path.startswith("http://"):  # only a proxy is sent a whole URL
            path = urlsplit(path).path.removeprefix(PROXIED)
        return super().translate_path(path)


@contextlib.contextmanager
def serving(folder, tls=None):
    handler = functools.partial(Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("installer", "trust"),
    [
        ("pip", "--cert cert.pem"),
        ("pip", "--trusted-host 127.0.0.1"),
        ("uv", "--allow-insecure-host 127.0.0.1"),
    ],
)
def test_an_index_with_a_certificate_of_its_own(work, install, installer, trust):
    request = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem"
    work.run(*request.split(), "-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(work.root / "cert.pem", work.root / "key.pem")
    with serving(work.root / "index", tls) as address:
        installed = install(installer, "-i", f"https://{address}/", *trust.split())
    assert installed == ["sample-42.dist-info"]


@pytest.mark.slow
def test_an_index_behind_a_proxy(work, install):
    with serving(work.root / "index") as address:
        installed = install("pip", "-i", f"http://{address}{PROXIED}", f"--proxy=http://{address}")
    assert installed == ["sample-42.dist-info"]
