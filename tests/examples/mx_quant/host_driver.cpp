// A libcuda.so.1 that runs the source of mx_quant's kernels on the CPU, a warp at a time. It puts
// the kernels' logic and the Python that launches them under test where there is no GPU.
#include <dlfcn.h>
#include <ucontext.h>

#include <algorithm>
#include <cassert>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <map>

#define __device__
#define __global__
using std::max, std::min;

static struct { unsigned x; } blockIdx, blockDim, threadIdx;
static ucontext_t scheduler, lanes[32];
static uint32_t offered[2][32];
static unsigned turn, waiting;

static int __clz(uint32_t bits) { return bits ? __builtin_clz(bits) : 32; }

static uint32_t __shfl_xor_sync(uint32_t, uint32_t value, int distance) {
  const unsigned lane = threadIdx.x % 32, side = turn % 2;
  offered[side][lane] = value;
  ++waiting;
  swapcontext(&lanes[lane], &scheduler);
  return offered[side][lane ^ distance];
}

#include "mx.cu"

using Kernel = void (*)(uint64_t, uint64_t, uint64_t, uint64_t);
static Kernel kernel;
static uint64_t** arguments;
static std::map<char*, size_t> sizes;
static const char kFill = 0x5A;

static void run_lane() { kernel(*arguments[0], *arguments[1], *arguments[2], *arguments[3]); }

static void run_warp(unsigned first_thread) {
  static char stacks[32][1 << 16];
  for (int lane = 0; lane < 32; ++lane) {
    getcontext(&lanes[lane]);
    lanes[lane].uc_stack = {stacks[lane], 0, sizeof stacks[lane]};
    lanes[lane].uc_link = &scheduler;
    makecontext(&lanes[lane], run_lane, 0);
  }
  do {
    waiting = 0, ++turn;
    for (unsigned lane = 0; lane < 32; ++lane) {
      threadIdx.x = first_thread + lane;
      swapcontext(&scheduler, &lanes[lane]);
    }
    assert(waiting % 32 == 0 && "some lanes left while the rest shuffle");
  } while (waiting);
}

static void* own_symbol(const char* name) {
  Dl_info self;
  dladdr(&sizes, &self);
  return dlsym(dlopen(self.dli_fname, RTLD_NOW), name);
}

extern "C" {
int cuGetProcAddress_v2(const char* name, void** to, int, uint64_t, void*) {
  return *to = own_symbol(name), 0;
}
int cuDriverGetVersion(int* version) { return *version = 13000, 0; }
int cuInit(unsigned) { return 0; }
int cuDeviceGet(int* device, int) { return *device = 0, 0; }
int cuDevicePrimaryCtxRetain(void** context, int) { return *context = &sizes, 0; }
int cuCtxPushCurrent(void*) { return 0; }
int cuCtxPopCurrent(void** context) { return *context = &sizes, 0; }
int cuModuleLoadData(void** module, const char* ptx) {
  return *module = &sizes, strstr(ptx, ".entry") ? 0 : 218;
}
int cuModuleGetFunction(void** to, void*, const char* name) {
  return (*to = own_symbol(name)) ? 0 : 500;
}
int cuMemAlloc(char** to, size_t size) {
  sizes[*to = static_cast<char*>(memset(malloc(size + 1), kFill, size + 1))] = size;
  return size ? 0 : 1;
}
int cuMemFree(char* buffer) {
  assert(buffer[sizes.at(buffer)] == kFill && "a kernel wrote past the end");
  return free(buffer), 0;
}
int cuMemcpyHtoD(void* to, const void* from, size_t size) { return memcpy(to, from, size), 0; }
int cuMemcpyDtoH(void* to, const void* from, size_t size) { return memcpy(to, from, size), 0; }
int cuLaunchKernel(Kernel function, unsigned groups, unsigned, unsigned, unsigned threads, unsigned,
                   unsigned, unsigned, void*, uint64_t** given, void**) {
  kernel = function, arguments = given, blockDim.x = threads;
  for (blockIdx.x = 0; blockIdx.x < groups; ++blockIdx.x) {
    for (unsigned first = 0; first < threads; first += 32) run_warp(first);
  }
  return 0;
}
}
