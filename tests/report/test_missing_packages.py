"""The advice for a missing part of the CUDA toolkit."""

import pytest

from gpubuild.report.missing_packages import header_fix, library_fix


@pytest.mark.parametrize(
    ("release", "is_on_pypi"),
    [("9.2", False), ("12.5", False), ("12.6", True), ("12.10", True), ("13.0", True)],
)
def test_pip_is_offered_from_cuda_12_6_on(release, is_on_pypi):
    for fix in (header_fix("cublas_v2.h", release), library_fix("cublas", release)):
        assert (f"pip install 'cuda-toolkit[cublas]=={release}.*'" in fix) == is_on_pypi
        assert f"conda install -c conda-forge libcublas-dev cuda-version={release}" in fix
