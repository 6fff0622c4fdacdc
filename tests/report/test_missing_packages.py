"""The advice for a missing part of the CUDA toolkit. tests/advice follows it."""

from importlib import metadata

import pytest

from gpubuild.report.missing_packages import CUDA_PARTS, header_fix, library_fix


@pytest.mark.parametrize(
    ("release", "requirement"),
    [
        ("11.8", "nvidia-cublas-cu11"),
        ("12.5", "nvidia-cublas-cu12"),
        ("12.6", "'cuda-toolkit[cublas]==12.6.*'"),
        ("12.10", "'cuda-toolkit[cublas]==12.10.*'"),
        ("13.0", "'cuda-toolkit[cublas]==13.0.*'"),
    ],
)
def test_the_cuda_toolkit_package_is_named_from_cuda_12_6_on(release, requirement):
    for fix in (header_fix("cublas_v2.h", release), library_fix("cublas", release)):
        assert f"pip install {requirement}" in fix


def test_every_extra_exists():
    # pip only warns of an extra that does not.
    extras = metadata.metadata("cuda-toolkit").get_all("Provides-Extra")
    assert {part.extra for part in CUDA_PARTS} <= set(extras)


def test_no_package_is_named_that_would_not_help():
    assert "cuda-toolkit" not in header_fix("crt/host_config.h", "12.9")
    assert "cuda-toolkit" not in library_fix("culibos", "12.9")
    assert "cuda-toolkit" not in header_fix("cuda/own_kernels.h", "13.0")
    assert "NVIDIA" not in library_fix("own_static", "13.0")
