// A kernel with its launcher and binding. CPU tensors take the same arithmetic without a GPU.
#include <torch/extension.h>

#include <ATen/cuda/CUDAContext.h>

template <class T>
__host__ __device__ T scaled(T value, double factor) {
  return value * static_cast<T>(factor);
}

template <class T>
__global__ void scale_kernel(const T* in, T* out, int64_t count, double factor) {
  int64_t index = blockIdx.x * int64_t{blockDim.x} + threadIdx.x;
  if (index < count) out[index] = scaled(in[index], factor);
}

torch::Tensor scale(torch::Tensor x, double factor) {
  TORCH_CHECK(x.dim() == 1, "x has ", x.dim(), " dimensions");
  x = x.contiguous();
  auto y = torch::empty_like(x);
  int64_t count = x.numel();
  AT_DISPATCH_FLOATING_TYPES(x.scalar_type(), "scale", [&] {
    const scalar_t* in = x.data_ptr<scalar_t>();
    scalar_t* out = y.data_ptr<scalar_t>();
    if (x.is_cuda()) {
      auto stream = at::cuda::getCurrentCUDAStream();
      scale_kernel<<<(count + 255) / 256, 256, 0, stream>>>(in, out, count, factor);
    } else {
      for (int64_t index = 0; index < count; ++index) out[index] = scaled(in[index], factor);
    }
  });
  return y;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("scale", &scale);
  // torch binds this type itself, so it converts only if both agree on pybind11's ABI.
  m.def("is_cpu", [](c10::DispatchKey key) { return key == c10::DispatchKey::CPU; });
}
