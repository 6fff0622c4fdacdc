import torch  # noqa: F401  (it loads the libraries that the extension needs)

from cmake_saxpy._C import saxpy

__all__ = ["saxpy"]
