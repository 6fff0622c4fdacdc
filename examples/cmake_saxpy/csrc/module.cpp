#include "saxpy.h"

torch::Tensor saxpy(float a, const torch::Tensor& x, const torch::Tensor& y) {
  TORCH_CHECK(x.sizes() == y.sizes() && x.device() == y.device(), "x and y must be alike");
  if (!x.is_cuda() || x.numel() == 0) return y + a * x;
  auto result = y.clone(at::MemoryFormat::Contiguous);
  saxpy_cuda(a, x.contiguous(), result);
  return result;
}

PYBIND11_MODULE(_C, module) {
  module.def("saxpy", &saxpy, "a * x + y");
  module.attr("threads_per_block") = kThreadsPerBlock;
}
