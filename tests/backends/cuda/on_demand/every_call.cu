// Each case makes one call of the runtime the first use of a kernel or a variable. On a GPU it
// gives 1. Cases are named after their calls, and each needs a process of its own.
#include <cstring>

template <int N>
__global__ void store(int* out) { *out = N; }

__device__ int variable = 5;
__managed__ int managed = 6;
__global__ void read_variable(int* out) { *out = variable; }
__global__ void add_to_managed(int*) { managed += 1; }

namespace {

int* out;
void* arguments[] = {&out};
cudaGraph_t graph;
cudaGraphNode_t node;
cudaGraphExec_t runnable;
cudaStream_t stream;
int number, seven = 7;
size_t size, offset;

bool holds(int expected) {
  int found = -1;
  cudaDeviceSynchronize();
  cudaMemcpy(&found, out, sizeof found, cudaMemcpyDeviceToHost);
  return found == expected;
}

bool variable_is(int expected) {
  cudaDeviceSynchronize();
  read_variable<<<1, 1>>>(out);
  return holds(expected);
}

void instantiate() { cudaGraphInstantiate(&runnable, graph, 0); }
void run_graph() {
  if (!runnable) instantiate();
  cudaGraphLaunch(runnable, stream);
}

cudaLaunchConfig_t config() {
  static cudaLaunchAttribute cluster;
  cluster.id = cudaLaunchAttributeClusterDimension;
  cluster.val.clusterDim = {1, 1, 1};
  return {dim3(1), dim3(1), 0, stream, &cluster, 1};
}

template <int N>
cudaKernelNodeParams* kernel_node() {
  static cudaKernelNodeParams params{(void*)store<N>, dim3(1), dim3(1), 0, arguments};
  return &params;
}

// A node to replace. It is captured, so that no call under test is made for it.
void add_node(bool is_kernel, cudaMemcpyKind kind = cudaMemcpyDeviceToDevice) {
  size_t count = 1;
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  if (is_kernel) {
    store<0><<<1, 1, 0, stream>>>(out);
  } else {
    cudaMemcpyAsync(out + 1, out + 2, sizeof(int), kind, stream);
  }
  cudaStreamEndCapture(stream, &graph);
  cudaGraphGetNodes(graph, &node, &count);
}

#if CUDART_VERSION >= 12040
template <int N>
cudaGraphNodeParams* any_node() {
  static cudaGraphNodeParams params = {cudaGraphNodeTypeKernel};
  params.kernel = {(void*)store<N>, dim3(1), dim3(1), 0, arguments};
  return &params;
}
#endif

}  // namespace

#define CASE(call, ...) \
  extern "C" int case_##call() { \
    cudaMalloc(&out, 3 * sizeof(int)); \
    cudaMemcpy(out + 2, &seven, sizeof(int), cudaMemcpyHostToDevice); \
    cudaStreamCreate(&stream); \
    cudaGraphCreate(&graph, 0); \
    const bool is_right = [] { __VA_ARGS__; }(); \
    return is_right && cudaGetLastError() == cudaSuccess; \
  }
constexpr auto kOnDevice = cudaMemcpyDeviceToDevice;

CASE(LaunchKernel, store<1><<<1, 1>>>(out); return holds(1))
CASE(cudaLaunchKernel, cudaLaunchKernel((void*)store<2>, 1, 1, arguments, 0, 0); return holds(2))
CASE(cudaLaunchKernelExC, auto how = config(); cudaLaunchKernelEx(&how, store<3>, out);
     return holds(3))
CASE(cudaLaunchCooperativeKernel, cudaLaunchCooperativeKernel((void*)store<4>, 1, 1, arguments);
     return holds(4))
CASE(cudaGetFuncBySymbol, cudaFunction_t function = nullptr;
     cudaGetFuncBySymbol(&function, (void*)store<5>); return function != nullptr)
CASE(cudaFuncGetAttributes, cudaFuncAttributes all{}; cudaFuncGetAttributes(&all, store<6>);
     return all.numRegs > 0 && all.ptxVersion >= 75)
CASE(cudaFuncSetAttribute,
     cudaFuncSetAttribute(store<7>, cudaFuncAttributeMaxDynamicSharedMemorySize, 60000);
     store<7><<<1, 1, 60000>>>(out); return holds(7))
CASE(cudaFuncSetCacheConfig, return !cudaFuncSetCacheConfig(store<8>, cudaFuncCachePreferL1))
CASE(cudaFuncSetSharedMemConfig,
     return !cudaFuncSetSharedMemConfig((void*)store<9>, cudaSharedMemBankSizeDefault))
CASE(cudaOccupancyMaxActiveBlocksPerMultiprocessor,
     cudaOccupancyMaxActiveBlocksPerMultiprocessor(&number, (const void*)store<10>, 32, 0);
     return number > 0)
CASE(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags,
     cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(&number, store<11>, 32, 0, 0);
     return number > 0)
CASE(cudaOccupancyAvailableDynamicSMemPerBlock,
     cudaOccupancyAvailableDynamicSMemPerBlock(&size, (const void*)store<12>, 1, 32);
     return size > 0)
CASE(cudaOccupancyMaxPotentialClusterSize, auto how = config();
     cudaOccupancyMaxPotentialClusterSize(&number, store<13>, &how); return number > 0)
CASE(cudaOccupancyMaxActiveClusters, auto how = config();
     cudaOccupancyMaxActiveClusters(&number, store<14>, &how); return number > 0)
CASE(cudaGraphAddKernelNode, cudaGraphAddKernelNode(&node, graph, nullptr, 0, kernel_node<15>());
     cudaKernelNodeParams got{}; cudaGraphKernelNodeGetParams(node, &got); run_graph();
     return holds(15) && got.func == (void*)store<15>)
CASE(cudaGraphKernelNodeSetParams, add_node(true);
     cudaGraphKernelNodeSetParams(node, kernel_node<16>()); run_graph(); return holds(16))
CASE(cudaGraphExecKernelNodeSetParams, add_node(true); instantiate();
     cudaGraphExecKernelNodeSetParams(runnable, node, kernel_node<17>()); run_graph();
     return holds(17))

#if CUDART_VERSION >= 12040
CASE(cudaGetKernel, cudaKernel_t kernel = nullptr; cudaGetKernel(&kernel, store<18>);
     return kernel != nullptr)
CASE(cudaFuncGetName, const char* name = ""; cudaFuncGetName(&name, store<19>);
     return !std::strcmp(name, "_Z5storeILi19EEvPi"))
CASE(cudaFuncGetParamInfo, cudaFuncGetParamInfo((void*)store<20>, 0, &offset, &size);
     return size == sizeof(int*))
#if CUDART_VERSION >= 13000
CASE(cudaGraphAddNode, cudaGraphAddNode(&node, graph, nullptr, nullptr, 0, any_node<21>());
     run_graph(); return holds(21))
#else
CASE(cudaGraphAddNode, cudaGraphAddNode(&node, graph, nullptr, 0, any_node<21>()); run_graph();
     return holds(21))
#endif
CASE(cudaGraphNodeSetParams, add_node(true); cudaGraphNodeSetParams(node, any_node<22>());
     run_graph(); return holds(22))
CASE(cudaGraphExecNodeSetParams, add_node(true); instantiate();
     cudaGraphExecNodeSetParams(runnable, node, any_node<23>()); run_graph(); return holds(23))
#endif

CASE(cudaGetSymbolAddress, cudaGetSymbolAddress((void**)&out, variable); return holds(5))
CASE(cudaGetSymbolSize, cudaGetSymbolSize(&size, variable); return size == sizeof(int))
CASE(cudaMemcpyToSymbol, cudaMemcpyToSymbol(variable, &seven, 4); return variable_is(7))
CASE(cudaMemcpyFromSymbol, cudaMemcpyFromSymbol(&number, variable, 4); return number == 5)
CASE(cudaMemcpyToSymbolAsync, cudaMemcpyToSymbolAsync(variable, &seven, 4); return variable_is(7))
CASE(cudaMemcpyFromSymbolAsync, cudaMemcpyFromSymbolAsync(out, variable, 4, 0, kOnDevice);
     return holds(5))
CASE(cudaGraphAddMemcpyNodeToSymbol,
     cudaGraphAddMemcpyNodeToSymbol(&node, graph, nullptr, 0, variable, out + 2, 4, 0, kOnDevice);
     run_graph(); return variable_is(7))
CASE(cudaGraphAddMemcpyNodeFromSymbol,
     cudaGraphAddMemcpyNodeFromSymbol(&node, graph, nullptr, 0, out, variable, 4, 0, kOnDevice);
     run_graph(); return holds(5))
CASE(cudaGraphMemcpyNodeSetParamsToSymbol, add_node(false);
     cudaGraphMemcpyNodeSetParamsToSymbol(node, variable, out + 2, 4, 0, kOnDevice); run_graph();
     return variable_is(7))
CASE(cudaGraphMemcpyNodeSetParamsFromSymbol, add_node(false);
     cudaGraphMemcpyNodeSetParamsFromSymbol(node, out, variable, 4, 0, kOnDevice); run_graph();
     return holds(5))
CASE(cudaGraphExecMemcpyNodeSetParamsToSymbol, add_node(false); instantiate();
     cudaGraphExecMemcpyNodeSetParamsToSymbol(runnable, node, variable, out + 2, 4, 0, kOnDevice);
     run_graph(); return variable_is(7))
CASE(cudaGraphExecMemcpyNodeSetParamsFromSymbol, add_node(false); instantiate();
     cudaGraphExecMemcpyNodeSetParamsFromSymbol(runnable, node, out, variable, 4, 0, kOnDevice);
     run_graph(); return holds(5))
CASE(InitModule, managed += 10; add_to_managed<<<1, 1>>>(out); cudaDeviceSynchronize();
     return managed == 17)
