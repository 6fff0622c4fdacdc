"""Which AMD GPUs are built for."""

from types import SimpleNamespace

import pytest

from gpubuild.backends.hip import targets
from gpubuild.errors import UsageError

ROCM = SimpleNamespace(processors=("gfx803", "gfx906", "gfx90a", "gfx942", "gfx1100"))


@pytest.fixture
def chosen(context):
    def run(project=None, in_flags=(), **more):
        return targets.HipTargetChooser(context(**more), ROCM, project, in_flags).choose().codes

    return run


def test_precedence(chosen, monkeypatch):
    monkeypatch.setattr(targets, "visible_gpus", lambda environment: [])
    monkeypatch.setenv("PYTORCH_ROCM_ARCH", "")
    assert chosen() == chosen(in_flags=["native"]) == ("gfx90a", "gfx942", "gfx1100")
    monkeypatch.setattr(targets, "visible_gpus", lambda environment: ["gfx906"])
    assert chosen(project="8.0") == ("gfx906",)
    assert chosen(for_shipping=True) == ("gfx90a", "gfx942", "gfx1100")
    assert chosen(project="8.0;gfx942") == ("gfx942",)
    monkeypatch.setenv("PYTORCH_ROCM_ARCH", "gfx90a:xnack+;gfx1100")
    assert chosen(project="gfx942") == ("gfx90a:xnack+", "gfx1100")
    assert chosen(in_flags=["gfx942"]) == ("gfx942",)
    assert chosen(in_flags=["gfx942"], arch="native") == ("gfx906",)


def test_an_unknown_target_is_an_error_for_users_and_a_note_for_projects(chosen):
    with pytest.raises(UsageError, match="cannot build for gfx950"):
        chosen(arch="gfx942;gfx950")
    with pytest.raises(UsageError, match="90 is not an AMD architecture"):
        chosen(arch="9.0")
    notes = []
    assert chosen(events=notes, project="gfx942;gfx950") == ("gfx942",)
    assert "gfx950" in notes[0].text


def test_min_arch(context):
    chooser = targets.HipTargetChooser(context(events=[], arch="gfx90a;gfx942:xnack-"), ROCM)
    both = chooser.choose()
    assert chooser.at_least(both, "gfx942", "a.cu").codes == ("gfx942:xnack-",)
    assert chooser.at_least(both, "8.0", "a.cu") == both
