// Every call of CUDA's runtime that takes a kernel or a device variable. Each first prepares it.
//
// gpubuild links with --wrap for each wrapper that is defined here. If a project makes another call
// that could take one, it is built in the ordinary way (see ../runtime_calls.py).
#include <cuda_runtime_api.h>

#include "registry.h"

using gpubuild::prepare;

// Declaring `name` again makes the compiler check the parameters against the toolkit's. An older
// runtime lacks some of the calls, so the real ones are weak.
#define WRAP(name, preparation, parameters, arguments)                   \
  extern "C" cudaError_t name parameters;                                \
  extern "C" __attribute__((weak)) cudaError_t __real_##name parameters; \
  extern "C" cudaError_t __wrap_##name parameters {                      \
    preparation;                                                         \
    return __real_##name arguments;                                      \
  }

// For a call that has a twin with a suffix, for `--default-stream per-thread`.
#define WRAP_BOTH(name, suffix, ...) WRAP(name, __VA_ARGS__) WRAP(name##suffix, __VA_ARGS__)

// Launches. Newer stubs ask for a handle once, and launch by that.
WRAP(__cudaGetKernel, prepare(f), (struct CUkern_st * *kernel, const void* f), (kernel, f))
WRAP(cudaGetKernel, prepare(f), (struct CUkern_st * *kernel, const void* f), (kernel, f))
WRAP(cudaGetFuncBySymbol, prepare(f), (cudaFunction_t * function, const void* f), (function, f))
WRAP_BOTH(cudaLaunchKernel, _ptsz, prepare(f),
          (const void* f, dim3 grid, dim3 block, void** args, size_t shared, cudaStream_t stream),
          (f, grid, block, args, shared, stream))
WRAP_BOTH(cudaLaunchCooperativeKernel, _ptsz, prepare(f),
          (const void* f, dim3 grid, dim3 block, void** args, size_t shared, cudaStream_t stream),
          (f, grid, block, args, shared, stream))
WRAP_BOTH(cudaLaunchKernelExC, _ptsz, prepare(f),
          (const cudaLaunchConfig_t* config, const void* f, void** args), (config, f, args))
#if CUDART_VERSION < 13000
WRAP(cudaLaunchCooperativeKernelMultiDevice,
     for (unsigned i = 0; launches && i < count; ++i) prepare(launches[i].func),
     (cudaLaunchParams * launches, unsigned count, unsigned flags), (launches, count, flags))
#endif

// Attributes.
WRAP(cudaFuncGetAttributes, prepare(f), (cudaFuncAttributes * all, const void* f), (all, f))
WRAP(cudaFuncSetAttribute, prepare(f), (const void* f, cudaFuncAttribute which, int value),
     (f, which, value))
WRAP(cudaFuncSetCacheConfig, prepare(f), (const void* f, cudaFuncCache config), (f, config))
WRAP(cudaFuncSetSharedMemConfig, prepare(f), (const void* f, cudaSharedMemConfig config),
     (f, config))
WRAP(cudaFuncGetName, prepare(f), (const char** name, const void* f), (name, f))
WRAP(cudaFuncGetParamCount, prepare(f), (const void* f, size_t* count), (f, count))
WRAP(cudaFuncGetParamInfo, prepare(f), (const void* f, size_t index, size_t* offset, size_t* size),
     (f, index, offset, size))

// Occupancy.
WRAP(cudaOccupancyMaxActiveBlocksPerMultiprocessor, prepare(f),
     (int* blocks, const void* f, int threads, size_t shared), (blocks, f, threads, shared))
WRAP(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, prepare(f),
     (int* blocks, const void* f, int threads, size_t shared, unsigned flags),
     (blocks, f, threads, shared, flags))
WRAP(cudaOccupancyAvailableDynamicSMemPerBlock, prepare(f),
     (size_t* shared, const void* f, int blocks, int threads), (shared, f, blocks, threads))
WRAP(cudaOccupancyMaxPotentialClusterSize, prepare(f),
     (int* size, const void* f, const cudaLaunchConfig_t* config), (size, f, config))
WRAP(cudaOccupancyMaxActiveClusters, prepare(f),
     (int* clusters, const void* f, const cudaLaunchConfig_t* config), (clusters, f, config))

// Kernel nodes of graphs.
namespace {

const void* kernel_of(const cudaKernelNodeParams* node) { return node ? node->func : nullptr; }

#if CUDART_VERSION >= 12020
const void* kernel_of(const cudaGraphNodeParams* node) {
  return node && node->type == cudaGraphNodeTypeKernel ? node->kernel.func : nullptr;
}
#endif

}  // namespace

WRAP(cudaGraphAddKernelNode, prepare(kernel_of(params)),
     (cudaGraphNode_t * node, cudaGraph_t graph, const cudaGraphNode_t* after, size_t count,
      const cudaKernelNodeParams* params),
     (node, graph, after, count, params))
WRAP(cudaGraphKernelNodeSetParams, prepare(kernel_of(params)),
     (cudaGraphNode_t node, const cudaKernelNodeParams* params), (node, params))
WRAP(cudaGraphExecKernelNodeSetParams, prepare(kernel_of(params)),
     (cudaGraphExec_t graph, cudaGraphNode_t node, const cudaKernelNodeParams* params),
     (graph, node, params))
#if CUDART_VERSION >= 12020
WRAP(cudaGraphNodeSetParams, prepare(kernel_of(params)),
     (cudaGraphNode_t node, cudaGraphNodeParams* params), (node, params))
WRAP(cudaGraphExecNodeSetParams, prepare(kernel_of(params)),
     (cudaGraphExec_t graph, cudaGraphNode_t node, cudaGraphNodeParams* params),
     (graph, node, params))
#define WRAP_ADD_NODE_WITH_EDGES(name)                                              \
  WRAP(name, prepare(kernel_of(params)),                                            \
       (cudaGraphNode_t * node, cudaGraph_t graph, const cudaGraphNode_t* after,    \
        const cudaGraphEdgeData* edges, size_t count, cudaGraphNodeParams* params), \
       (node, graph, after, edges, count, params))
#if CUDART_VERSION >= 13000
WRAP_ADD_NODE_WITH_EDGES(cudaGraphAddNode)
#else
WRAP(cudaGraphAddNode, prepare(kernel_of(params)),
     (cudaGraphNode_t * node, cudaGraph_t graph, const cudaGraphNode_t* after, size_t count,
      cudaGraphNodeParams* params),
     (node, graph, after, count, params))
#if CUDART_VERSION >= 12030
WRAP_ADD_NODE_WITH_EDGES(cudaGraphAddNode_v2)
#endif
#endif
#endif

// Device variables.
WRAP(cudaGetSymbolAddress, prepare(v), (void** address, const void* v), (address, v))
WRAP(cudaGetSymbolSize, prepare(v), (size_t* size, const void* v), (size, v))
WRAP_BOTH(cudaMemcpyToSymbol, _ptds, prepare(v),
          (const void* v, const void* from, size_t size, size_t offset, cudaMemcpyKind kind),
          (v, from, size, offset, kind))
WRAP_BOTH(cudaMemcpyFromSymbol, _ptds, prepare(v),
          (void* to, const void* v, size_t size, size_t offset, cudaMemcpyKind kind),
          (to, v, size, offset, kind))
WRAP_BOTH(cudaMemcpyToSymbolAsync, _ptsz, prepare(v),
          (const void* v, const void* from, size_t size, size_t offset, cudaMemcpyKind kind,
           cudaStream_t stream),
          (v, from, size, offset, kind, stream))
WRAP_BOTH(cudaMemcpyFromSymbolAsync, _ptsz, prepare(v),
          (void* to, const void* v, size_t size, size_t offset, cudaMemcpyKind kind,
           cudaStream_t stream),
          (to, v, size, offset, kind, stream))
WRAP(cudaGraphAddMemcpyNodeToSymbol, prepare(v),
     (cudaGraphNode_t * node, cudaGraph_t graph, const cudaGraphNode_t* after, size_t count,
      const void* v, const void* from, size_t size, size_t offset, cudaMemcpyKind kind),
     (node, graph, after, count, v, from, size, offset, kind))
WRAP(cudaGraphAddMemcpyNodeFromSymbol, prepare(v),
     (cudaGraphNode_t * node, cudaGraph_t graph, const cudaGraphNode_t* after, size_t count,
      void* to, const void* v, size_t size, size_t offset, cudaMemcpyKind kind),
     (node, graph, after, count, to, v, size, offset, kind))
WRAP(cudaGraphMemcpyNodeSetParamsToSymbol, prepare(v),
     (cudaGraphNode_t node, const void* v, const void* from, size_t size, size_t offset,
      cudaMemcpyKind kind),
     (node, v, from, size, offset, kind))
WRAP(cudaGraphMemcpyNodeSetParamsFromSymbol, prepare(v),
     (cudaGraphNode_t node, void* to, const void* v, size_t size, size_t offset,
      cudaMemcpyKind kind),
     (node, to, v, size, offset, kind))
WRAP(cudaGraphExecMemcpyNodeSetParamsToSymbol, prepare(v),
     (cudaGraphExec_t graph, cudaGraphNode_t node, const void* v, const void* from, size_t size,
      size_t offset, cudaMemcpyKind kind),
     (graph, node, v, from, size, offset, kind))
WRAP(cudaGraphExecMemcpyNodeSetParamsFromSymbol, prepare(v),
     (cudaGraphExec_t graph, cudaGraphNode_t node, void* to, const void* v, size_t size,
      size_t offset, cudaMemcpyKind kind),
     (graph, node, to, v, size, offset, kind))
