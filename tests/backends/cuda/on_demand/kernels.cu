// Kernels that share nothing, so that each can be loaded apart.
#include <cstdio>
#include <stdexcept>
#include <thread>
#include <vector>

static __device__ const int kOffsets[] = {0, 100};

template <int N>
__global__ void __launch_bounds__(32) scale(int* out) {
  *out = 1111 * N + kOffsets[threadIdx.x];
}
extern "C" __global__ void plain(int* out) { *out = 5; }
extern "C" __global__ void plain_too(int* out) { *out = 6; }
namespace {
__global__ void unnamed(int* out) { *out = 7; }
}  // namespace
template <class Function>
__global__ void call(int* out, Function function) { *out = function(); }

void launch(int which, int* out, cudaStream_t stream) {
  switch (which) {
    case 1: return scale<1><<<1, 1, 0, stream>>>(out);
    case 2: return scale<2><<<1, 1, 0, stream>>>(out);
    case 3: return scale<3><<<1, 1, 0, stream>>>(out);
    case 5: return plain<<<1, 1, 0, stream>>>(out);
    case 6: return plain_too<<<1, 1, 0, stream>>>(out);
    case 7: return unnamed<<<1, 1, 0, stream>>>(out);
    case 8: return call<<<1, 1, 0, stream>>>(out, [which] __device__() { return which; });
  }
}

static int value_at(int* out) {
  int value = -1;
  cudaDeviceSynchronize();
  cudaMemcpy(&value, out, sizeof value, cudaMemcpyDeviceToHost);
  return value;
}

static int* allocated() {
  int* out = nullptr;
  cudaMalloc(&out, sizeof(int));
  return out;
}

extern "C" int run(int which) {
  int* out = allocated();
  launch(which, out, nullptr);
  return value_at(out);
}

extern "C" int run_and_catch(int which) try {
  return run(which);
} catch (const std::runtime_error& error) {
  std::fprintf(stderr, "caught: %s\n", error.what());
  return -2;
}

extern "C" int run_in_threads(int which) {
  std::vector<int> values(8);
  std::vector<std::thread> threads;
  for (int& value : values) threads.emplace_back([&value, which] { value = run(which); });
  for (std::thread& thread : threads) thread.join();
  return values == std::vector<int>(8, values[0]) ? values[0] : -3;
}

extern "C" int run_in_capture(int which) {
  int* out = allocated();
  cudaStream_t stream = nullptr;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t runnable = nullptr;
  cudaStreamCreate(&stream);
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  launch(which, out, stream);
  cudaStreamEndCapture(stream, &graph);
  cudaGraphInstantiate(&runnable, graph, 0);
  cudaGraphLaunch(runnable, stream);
  return value_at(out);
}
