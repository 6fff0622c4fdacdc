#pragma once

#include <torch/extension.h>

constexpr int kThreadsPerBlock = 256;

// Adds a * x to y. Both are contiguous float tensors on one GPU.
void saxpy_cuda(float a, const torch::Tensor& x, torch::Tensor& y);
