// Stands in for CUDA's runtime under LD_PRELOAD. It runs no kernel, and prints what it is given.
//
//   module N                  a fatbin was registered, and saved as module-N.fatbin
//   CALL NAME N               a call got the kernel or variable NAME, which module N registered
//   CALL unregistered         a call got an address that no module has registered
//   unloaded N
//
// STAND_IN_GPUS lists the compute capabilities of the GPUs, such as "80 90".
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <string>
#include <vector>

namespace {

std::mutex mutex;
intptr_t modules = 0;
auto& registered = *new std::map<const void*, std::string>;

std::vector<int> gpus() {
  std::vector<int> all;
  char* next = std::getenv("STAND_IN_GPUS");
  while (int each = std::strtol(next, &next, 10)) all.push_back(each);
  return all;
}

void say(const std::string& line) {
  std::printf("%s\n", line.c_str());
  std::fflush(stdout);
}

void enter(void* module, const void* address, const char* name) {
  std::lock_guard<std::mutex> lock(mutex);
  if (registered.count(address)) say(std::string("registered twice ") + name);
  registered[address] = name + (" " + std::to_string(reinterpret_cast<intptr_t>(module)));
}

int take(const char* call, const void* address) {
  std::lock_guard<std::mutex> lock(mutex);
  const auto found = registered.find(address);
  say(call + (" " + (found == registered.end() ? "unregistered" : found->second)));
  return 0;
}

void* first_member(void* structure, int offset = 0) {
  return *reinterpret_cast<void**>(static_cast<char*>(structure) + offset);
}

}  // namespace

extern "C" {

void* __cudaRegisterFatBinary(void* wrapper) {
  std::lock_guard<std::mutex> lock(mutex);
  const char* fatbin = static_cast<char*>(first_member(wrapper, 8));
  uint64_t size;
  std::memcpy(&size, fatbin + 8, sizeof size);
  const std::string number = std::to_string(++modules);
  if (FILE* file = std::fopen(("module-" + number + ".fatbin").c_str(), "wb")) {
    std::fwrite(fatbin, 1, 16 + size, file);
    std::fclose(file);
  }
  say("module " + number);
  return reinterpret_cast<void*>(modules);
}
void __cudaRegisterFatBinaryEnd(void*) {}
void __cudaUnregisterFatBinary(intptr_t module) { say("unloaded " + std::to_string(module)); }
void __cudaRegisterFunction(void* module, void* host, char*, char* name) { enter(module, host, name); }
void __cudaRegisterVar(void* module, void* host, char*, char* name) { enter(module, host, name); }
void __cudaRegisterManagedVar(void* module, void** host, char*, char* name, int, size_t size) {
  *host = std::calloc(1, size);
  enter(module, host, name);
}
char __cudaInitModule(intptr_t module) {
  say("__cudaInitModule module " + std::to_string(module));
  return 1;
}

int cudaGetDeviceCount(int* count) { return (*count = gpus().size()) ? 0 : 100; }
int cudaGetDevice(int* device) { return *device = 0; }
int cudaDeviceGetAttribute(int* value, int attribute, int device) {
  *value = attribute == 75 ? gpus()[device] / 10 : gpus()[device] % 10;
  return 0;
}

int __cudaPushCallConfiguration() { return 0; }
int __cudaPopCallConfiguration() { return 0; }
int __cudaGetKernel(void** handle, void* kernel) { return *handle = kernel, 0; }

// The calls differ in where the kernel or the variable is among their first six words.
#define TAKES(name, address) \
  int name(void* a, void* b, void* c, void* d, void* e, void* f) { return take(#name, address); }

TAKES(__cudaLaunchKernel, a)
TAKES(__cudaLaunchKernel_ptsz, a)
TAKES(cudaLaunchKernel, a)
TAKES(cudaLaunchKernel_ptsz, a)
TAKES(cudaLaunchKernelExC, b)
TAKES(cudaLaunchKernelExC_ptsz, b)
TAKES(cudaLaunchCooperativeKernel, a)
TAKES(cudaLaunchCooperativeKernel_ptsz, a)
TAKES(cudaGetKernel, b)
TAKES(cudaGetFuncBySymbol, b)
TAKES(cudaFuncGetAttributes, b)
TAKES(cudaFuncSetAttribute, a)
TAKES(cudaFuncSetCacheConfig, a)
TAKES(cudaFuncSetSharedMemConfig, a)
TAKES(cudaFuncGetName, b)
TAKES(cudaFuncGetParamInfo, a)
TAKES(cudaOccupancyMaxActiveBlocksPerMultiprocessor, b)
TAKES(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, b)
TAKES(cudaOccupancyAvailableDynamicSMemPerBlock, b)
TAKES(cudaOccupancyMaxPotentialClusterSize, b)
TAKES(cudaOccupancyMaxActiveClusters, b)
TAKES(cudaGraphAddKernelNode, first_member(e))
TAKES(cudaGraphKernelNodeSetParams, first_member(b))
TAKES(cudaGraphExecKernelNodeSetParams, first_member(c))
TAKES(cudaGraphAddNode, first_member(CUDA_MAJOR >= 13 ? f : e, 16))
TAKES(cudaGraphNodeSetParams, first_member(b, 16))
TAKES(cudaGraphExecNodeSetParams, first_member(c, 16))
TAKES(cudaGetSymbolAddress, b)
TAKES(cudaGetSymbolSize, b)
TAKES(cudaMemcpyToSymbol, a)
TAKES(cudaMemcpyToSymbol_ptds, a)
TAKES(cudaMemcpyFromSymbol, b)
TAKES(cudaMemcpyFromSymbol_ptds, b)
TAKES(cudaMemcpyToSymbolAsync, a)
TAKES(cudaMemcpyToSymbolAsync_ptsz, a)
TAKES(cudaMemcpyFromSymbolAsync, b)
TAKES(cudaMemcpyFromSymbolAsync_ptsz, b)
TAKES(cudaGraphAddMemcpyNodeToSymbol, e)
TAKES(cudaGraphAddMemcpyNodeFromSymbol, f)
TAKES(cudaGraphMemcpyNodeSetParamsToSymbol, b)
TAKES(cudaGraphMemcpyNodeSetParamsFromSymbol, c)
TAKES(cudaGraphExecMemcpyNodeSetParamsToSymbol, c)
TAKES(cudaGraphExecMemcpyNodeSetParamsFromSymbol, d)
}
