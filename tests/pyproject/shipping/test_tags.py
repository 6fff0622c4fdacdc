import platform
from dataclasses import replace
from types import SimpleNamespace

import pytest
from packaging import tags

from gpubuild.environment import Environment
from gpubuild.machine.python import find_python
from gpubuild.pyproject.shipping.tags import platform_tag, with_macos_floor


def plans_for(*releases):
    """Plans with one source each, whose last flag for the deployment target is this release."""
    commands = (("c++", "-mmacosx-version-min=26.0", f"-mmacosx-version-min={r}") for r in releases)
    return [SimpleNamespace(units=[SimpleNamespace(command=command)]) for command in commands]


@pytest.mark.parametrize(
    ("pythons", "releases", "expected"),
    [
        ("macosx-11.1-arm64", (), "macosx_11_0_arm64"),
        ("macosx-14-arm64", (), "macosx_14_0_arm64"),
        ("macosx-11.1-arm64", ("11.1", "13.0"), "macosx_13_0_arm64"),
        ("macosx-15.0-arm64", ("12.3.1",), "macosx_12_0_arm64"),
        ("macosx-10.9-universal2", ("10.15",), "macosx_11_0_arm64"),
        ("macosx-10.9-x86_64", ("10.15",), "macosx_10_15_x86_64"),
        ("macosx-10.9-x86_64", ("11",), "macosx_11_0_x86_64"),
    ],
)
def test_a_macos_tag_is_one_that_installers_accept(monkeypatch, pythons, releases, expected):
    monkeypatch.setattr(platform, "machine", lambda: "arm64")
    assert (
        platform_tag(
            replace(find_python(Environment.current()), platform=pythons), plans_for(*releases)
        )
        == expected
    )
    assert expected in tags.mac_platforms((15, 2), expected.split("_", 3)[3])


def test_the_tag_that_setuptools_chose_is_raised_only_on_macos():
    metal = plans_for("13.0")
    raised = with_macos_floor(tags.Tag("cp311", "abi3", "macosx_11_0_arm64"), metal)
    assert str(raised) == "cp311-abi3-macosx_13_0_arm64"
    for name in ("cp311-cp311-macosx_14_0_arm64", "cp311-cp311-linux_x86_64", "py3-none-any"):
        (tag,) = tags.parse_tag(name)
        assert with_macos_floor(tag, metal) == tag
