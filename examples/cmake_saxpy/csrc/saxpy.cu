#include "saxpy.h"

#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>

__global__ void saxpy_kernel(float a, const float* x, float* y, int64_t count) {
  const int64_t i = int64_t{blockIdx.x} * kThreadsPerBlock + threadIdx.x;
  if (i < count) y[i] += a * x[i];
}

void saxpy_cuda(float a, const torch::Tensor& x, torch::Tensor& y) {
  const c10::cuda::CUDAGuard guard(x.device());
  const int64_t blocks = (x.numel() + kThreadsPerBlock - 1) / kThreadsPerBlock;
  saxpy_kernel<<<blocks, kThreadsPerBlock, 0, c10::cuda::getCurrentCUDAStream()>>>(
      a, x.data_ptr<float>(), y.data_ptr<float>(), x.numel());
  C10_CUDA_KERNEL_LAUNCH_CHECK();
}
