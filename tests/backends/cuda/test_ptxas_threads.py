"""ptxas runs on idle cores, and gives the same bytes as on one."""

import pytest

SOURCE = """
template <int N> __global__ void k(float* x) {
#pragma unroll
  for (int i = 0; i < 16; ++i) x[i] = sinf(x[i + N]);
}
template <int... N> void launch() { (k<N><<<1, 1>>>(nullptr), ...); }
void all() { launch<1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20>(); }
"""


@pytest.mark.slow
def test_the_library_does_not_depend_on_the_number_of_jobs(work):
    work.write("k.cu", SOURCE)
    libraries = []
    for jobs in ("1", "4"):
        words = ("compile", "k.cu", "--arch", "9.0", "--no-cache", "-j", jobs, "-o", "k.so")
        (ptxas,) = (step for step in work.build(*words)["steps"] if step["tool"] == "ptxas")
        assert ("--split-compile=1" in ptxas["commands"][0]) == (jobs == "1")
        libraries.append((work.root / "k.so").read_bytes())
    assert libraries[0] == libraries[1]
