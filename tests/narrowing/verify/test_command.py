"""What `--verify` tells its user, on a miniature torch."""

import re

from tiny_torch import arguments, write_torch

HEADERS = {
    "used.h": "namespace at { inline int used() { return 5; } }",
    "unused.h": "namespace at { inline int unused() { return 6; } }",
}
# Stands in for a fault of the narrower's: it changes a constant when `unused` has been left out.
FAULTY_COMPILER = """\
    #!/bin/sh
    if [ -f unit.ii ] && ! grep -q 'return 6' unit.ii; then
      sed 's/return 5/return 7/' unit.ii > changed.ii && mv -f changed.ii unit.ii
    fi
    exec g++ "$@"
"""


def verify(work, status, **env):
    write_torch(work, HEADERS)
    env |= {"PYTHONPATH": "site", "TMPDIR": work.root}
    return work.gpubuild(*arguments(work, "at::used()"), "--verify", env=env, status=status).stderr


def test_equal_code_is_said_to_match(work):
    assert re.search(r"verified \S*m\.cpp: 2 host functions match", verify(work, 0))
    assert work.call("m.so") == 5


def test_a_changed_constant_fails_the_build_and_leaves_the_code_of_both(work):
    compiler = work.write("faulty-g++", FAULTY_COMPILER)
    compiler.chmod(0o755)
    message = verify(work, 1, CXX=compiler)
    assert "m.cpp compiles differently" in message
    assert re.search(r"in at::used\(\)\n +narrow: .*7.*\n +as written: .*5", message)
    assert not (work.root / "m.so").exists()
    (folder,) = work.root.glob("gpubuild-verify-*")
    assert str(folder) in message
    assert (folder / "narrow.s").read_bytes() != (folder / "written.s").read_bytes()
