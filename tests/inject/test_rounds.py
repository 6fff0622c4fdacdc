"""`gpubuild install` of a list: torch goes in first, and what comes from source is built again."""

import pytest
from install_support import BOTH_INSTALLERS, Shop, hash_option, without_indexes, write_wheel

from support import GPUBUILD

OFFLINE = ("--", "--no-index", "--find-links", "wheels")


@pytest.fixture(params=BOTH_INSTALLERS)
def shop(request, work, monkeypatch):
    without_indexes(monkeypatch)
    return Shop(work, request.param)


def test_a_list_goes_into_an_empty_environment_and_again_for_other_targets(shop):
    shop.wheel("numpy", "1")
    shop.wheel("numpy", "2")
    shop.sdist("named", "import numpy; assert numpy.__version__ == '1'")
    shop.work.write("more/pins.txt", "numpy<2\n")
    shop.work.write("more/torch.txt", "-c pins.txt\ntorch==2.6.0+cu124 ; os_name == 'posix'\n")
    text = "named  # an sdist\nnumpy\ntorch==2.5.0 ; python_version < '3'\n-r more/torch.txt\n"
    shop.install_list(text, "--arch", "8.0")
    assert shop.built_with("named") == ["2.6.0+cu124 8.0"]
    wheels = [shop.installation(name) for name in ("torch", "numpy")]
    shop.install_list(text, "--arch", "9.0")
    assert shop.built_with("named") == ["2.6.0+cu124 9.0"]
    assert [shop.installation(name) for name in ("torch", "numpy")] == wheels


@pytest.mark.slow
def test_repositories_and_folders_are_built_again(shop):
    names = ("by_url", "by_name", "by_egg", "folder", "editable")
    for name in names[3:]:
        shop.folder(name)
    shop.work.write(
        "list.txt",
        f"""{shop.OPTIONS}torch\n{shop.repository("by_url")}@main
        by-name @ {shop.repository("by_name")}
        {shop.repository("by_egg")}#egg=by_egg
        ./folder""",
    )
    shop.install("-r", "list.txt", "-e", "editable", "--arch", "8.0")
    assert shop.built_with(*names) == ["2.7.0 8.0"] * 5
    torch = shop.installation("torch")
    shop.install("--arch", "9.0", "--", "-rlist.txt", "--editable=editable")
    assert shop.built_with(*names) == ["2.7.0 9.0"] * 5
    assert shop.installation("torch") == torch


def test_packages_on_the_command_line_and_then_another_torch(shop):
    shop.folder("ext")
    shop.install("./ext", "torch==2.5.0", *OFFLINE)
    assert shop.built_with("ext") == ["2.5.0 None"]
    shop.install("./ext", "torchvision==0.22.0", *OFFLINE)
    assert shop.built_with("ext") == ["2.7.0 None"]


@pytest.mark.slow
def test_any_wheel_may_choose_the_torch(shop):
    shop.wheel("attention", "1", "torch==2.5.0")
    shop.sdist("ext")
    shop.install_list("ext\nattention")
    assert shop.built_with("ext") == ["2.5.0 None"]
    # Where the list leaves the choice open, the installed torch stays.
    shop.install_list("ext\ntorch\ntorchvision>=0.1")
    assert shop.installation("torchvision")[0] == "torchvision-0.20.0.dist-info"
    shop.install_list("ext\ntorch==2.7.0")
    assert shop.built_with("ext") == ["2.7.0 None"]


@pytest.mark.slow
def test_a_wheel_that_depends_on_an_extension(shop):
    shop.wheel("model", "1", "ext")
    shop.sdist("ext")
    shop.install_list("model\ntorch==2.5.0")
    assert shop.built_with("ext") == ["2.5.0 None"]
    shop.install_list("model\ntorch==2.7.0")
    assert shop.built_with("ext") == ["2.7.0 None"]


@pytest.mark.slow
def test_a_list_with_hashes_as_powershell_saves_it(shop):
    pins = {
        "ext==1": shop.sdist("ext"),
        "sympy==1": shop.sympy,
        "torch==2.5.0": shop.torch["2.5.0"],
    }
    lines = [f"{pin} \\\n    {hash_option(path)}\n    # via x\n" for pin, path in pins.items()]
    text = (shop.OPTIONS + "".join(lines)).replace("\n", "\r\n")
    path = shop.work.root / "locked.txt"
    path.write_bytes(
        text.replace(hash_option(pins["torch==2.5.0"]), hash_option(shop.sympy)).encode()
    )
    assert "hash" in shop.install("-r", path, status=1).stderr.lower()
    assert not (shop.venv.site / "torch").exists()
    path.write_bytes(text.encode("utf-16"))
    for arch in ("8.0", "9.0"):
        shop.install("-r", path, "--arch", arch)
        assert shop.built_with("ext") == [f"2.5.0 {arch}"]


@pytest.mark.slow
def test_torch_by_url_in_a_piped_list(shop):
    shop.sdist("ext")
    url = shop.torch["2.6.0+cu124"].as_uri()
    shop.work.write("list.txt", f"--no-index\n-f {shop.wheels}\next\n{url}\n")
    shop.install("torch==2.5.0", *OFFLINE)
    command = f"install --python venv --installer {shop.installer} -r <(cat list.txt)"
    shop.work.run("bash", "-c", f'"$@" {command}', "bash", *GPUBUILD)
    assert shop.built_with("ext") == ["2.6.0+cu124 None"]


@pytest.mark.slow
def test_a_list_that_cannot_be_met_changes_nothing(shop):
    shop.install("torch==2.5.0", *OFFLINE)
    torch = shop.installation("torch")
    assert "misspelt" in shop.install_list("torch==2.7.0\nmisspelt", status=1).stderr
    shop.install_list("torch==2.5.0\ntorchvision==0.22.0", status=1)
    shop.install_list("torch==2.5.0\ntorchvision", "--", "--dry-run")
    assert shop.installation("torch") == torch and not (shop.venv.site / "torchvision").exists()


@pytest.mark.slow
def test_an_extension_that_a_new_torch_leaves_behind_is_named(shop):
    write_wheel(shop.wheels, "other", "1", {"other.so": b"\0libc10.so\0"})
    assert "replaced" not in shop.install("torch==2.5.0", "other", *OFFLINE).stderr
    assert "installing again: other\n" in shop.install("torch==2.7.0", *OFFLINE).stderr
