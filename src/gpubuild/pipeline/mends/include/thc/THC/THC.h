// Stands in for the header that torch 1.11 removed, with those names that have an exact equivalent.
#pragma once

#include <ATen/ceil_div.h>
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAException.h>

// Old sources declare a pointer to this, and seldom use it.
struct THCState;

#define THCudaCheck(status) C10_CUDA_CHECK(status)
#define THCudaCheckWarn(status) C10_CUDA_CHECK_WARN(status)
#define THAssert(condition) TORCH_INTERNAL_ASSERT(condition)
#define THCCeilDiv at::ceil_div
#define THCRoundUp at::round_up
