import pytest
import torch
from cmake_saxpy import saxpy


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_matches_torch(device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    x, y = torch.rand(2, 1000, device=device)
    torch.testing.assert_close(saxpy(2.0, x, y), 2 * x + y)
