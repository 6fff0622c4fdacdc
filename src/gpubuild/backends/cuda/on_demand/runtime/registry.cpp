#include "registry.h"

#include <cuda_runtime_api.h>
#include <cxxabi.h>
#include <fatbinary_section.h>

#include <algorithm>
#include <atomic>
#include <functional>
#include <list>
#include <mutex>
#include <shared_mutex>
#include <stdexcept>
#include <unordered_map>

#include "code.h"

// Under the linker's --wrap, the stubs' calls reach __wrap_NAME, and __real_NAME is the runtime's.
extern "C" {
void** __real___cudaRegisterFatBinary(void* fatbin);
void __real___cudaRegisterFatBinaryEnd(void** handle);
void __real___cudaUnregisterFatBinary(void** handle);
void __real___cudaRegisterFunction(void** handle, const char* host, char* device, const char* name,
                                   int thread_limit, uint3* thread, uint3* block, dim3* block_size,
                                   dim3* grid_size, int* warp_size);
void __real___cudaRegisterVar(void** handle, char* host, char* device, const char* name,
                              int is_extern, size_t size, int is_constant, int is_global);
void __real___cudaRegisterManagedVar(void** handle, void** host, char* device, const char* name,
                                     int is_extern, size_t size, int is_constant, int is_global);
char __real___cudaInitModule(void** handle);
extern __attribute__((visibility("hidden"))) void* __dso_handle;
}

namespace gpubuild {
namespace {

struct Source;
using Registration = std::function<void(void** handle)>;

// A kernel or a device variable.
struct Entity {
  Source* source = nullptr;
  const char* kernel = "";  // its mangled name; empty for a variable, which needs the whole source
  Registration register_in;
  std::atomic<bool> is_registered{false};
};

// The runtime reads a fatbin lazily, so both parts must stay where they are.
struct Module {
  std::string fatbin;
  __fatBinC_Wrapper_t wrapper{};
};

struct Source {
  const DeferredSource* deferred = nullptr;
  std::mutex loading;  // guards the rest
  std::vector<Entity*> entities;
  std::list<Module> modules;
  void** whole = nullptr;  // the runtime's handle, once the whole source is registered
};

struct Registry {
  std::shared_mutex mutex;
  std::unordered_map<const void*, Source> sources;   // by the handle that the stubs were given
  std::unordered_map<const void*, Entity> entities;  // by their address on the host
};

// Static constructors and destructors call into the runtime, so it is never destroyed.
Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

template <class Value>
Value* find(std::unordered_map<const void*, Value>& table, const void* key) {
  const std::shared_lock lock(registry().mutex);
  const auto found = table.find(key);
  return found == table.end() ? nullptr : &found->second;
}

void register_or_hold_back(void** handle, const void* address, const char* kernel,
                           Registration register_in) {
  Source* source = find(registry().sources, handle);
  if (!source) return register_in(handle);
  const std::scoped_lock lock(source->loading, registry().mutex);
  Entity& entity = registry().entities[address];
  if (entity.source) return;  // an instance of a template that another source has too
  entity.source = source;
  entity.kernel = kernel;
  entity.register_in = std::move(register_in);
  source->entities.push_back(&entity);
}

// The targets that serve the visible GPUs. It is empty if the runtime finds none.
std::vector<std::string> needed_targets(const DeferredSource& source) {
  std::vector<std::string> codes;
  int count = 0;
  int current = 0;
  if (cudaGetDeviceCount(&count) != cudaSuccess || cudaGetDevice(&current) != cudaSuccess) {
    return codes;
  }
  for (int device = 0; device < count; ++device) {
    int major = 0;
    int minor = 0;
    cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device);
    cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device);
    const Target* target = source.targets;
    while (target->capability && target->capability != major * 10 + minor) ++target;
    if (target->capability) {
      if (!std::count(codes.begin(), codes.end(), target->code)) codes.emplace_back(target->code);
    } else if (device == current) {
      const std::string arch = std::to_string(major) + "." + std::to_string(minor);
      throw std::runtime_error(std::string(source.path) + " was not built for this GPU\n" +
                               "fix: rebuild with --arch " + arch);
    }
  }
  return codes;
}

// Registers `wanted`, or all of the source if that is null. The caller holds `source.loading`.
void load(Source& source, Entity* wanted) {
  const auto targets = needed_targets(*source.deferred);
  if (targets.empty()) return;  // the call that follows reports what is wrong with the GPU
  Code code = obtain_code(*source.deferred, targets, wanted ? wanted->kernel : "");

  Module& module = source.modules.emplace_back();
  module.fatbin = std::move(code.fatbin);
  const auto* data = reinterpret_cast<const unsigned long long*>(module.fatbin.data());
  module.wrapper = {FATBINC_MAGIC, FATBINC_VERSION, data, nullptr};
  void** handle = __real___cudaRegisterFatBinary(&module.wrapper);
  const auto entities = code.is_whole ? source.entities : std::vector{wanted};
  for (Entity* entity : entities) {
    if (!entity->is_registered) entity->register_in(handle);
  }
  __real___cudaRegisterFatBinaryEnd(handle);
  // Asked for only now, this runs before the runtime's own teardown, and also on dlclose.
  const auto unregister = [](void* held) {
    __real___cudaUnregisterFatBinary(static_cast<void**>(held));
  };
  abi::__cxa_atexit(unregister, handle, &__dso_handle);

  for (Entity* entity : entities) entity->is_registered = true;
  if (code.is_whole) source.whole = handle;
}

}  // namespace

void prepare(const void* address) {
  Entity* entity = find(registry().entities, address);
  if (!entity || entity->is_registered) return;
  const std::scoped_lock lock(entity->source->loading);
  if (!entity->is_registered) load(*entity->source, entity);
}

extern "C" {

void** __wrap___cudaRegisterFatBinary(void* fatbin) {
  if (*static_cast<int*>(fatbin) != kDeferredMagic) return __real___cudaRegisterFatBinary(fatbin);
  const std::scoped_lock lock(registry().mutex);
  registry().sources[fatbin].deferred = static_cast<const DeferredSource*>(fatbin);
  return static_cast<void**>(fatbin);
}

void __wrap___cudaRegisterFatBinaryEnd(void** handle) {
  if (!find(registry().sources, handle)) __real___cudaRegisterFatBinaryEnd(handle);
}

void __wrap___cudaUnregisterFatBinary(void** handle) {
  if (!find(registry().sources, handle)) __real___cudaUnregisterFatBinary(handle);
}

void __wrap___cudaRegisterFunction(void** handle, const char* host, char* device, const char* name,
                                   int thread_limit, uint3* thread, uint3* block, dim3* block_size,
                                   dim3* grid_size, int* warp_size) {
  register_or_hold_back(handle, host, name, [=](void** real) {
    __real___cudaRegisterFunction(real, host, device, name, thread_limit, thread, block, block_size,
                                  grid_size, warp_size);
  });
}

void __wrap___cudaRegisterVar(void** handle, char* host, char* device, const char* name,
                              int is_extern, size_t size, int is_constant, int is_global) {
  register_or_hold_back(handle, host, "", [=](void** real) {
    __real___cudaRegisterVar(real, host, device, name, is_extern, size, is_constant, is_global);
  });
}

void __wrap___cudaRegisterManagedVar(void** handle, void** host, char* device, const char* name,
                                     int is_extern, size_t size, int is_constant, int is_global) {
  register_or_hold_back(handle, host, "", [=](void** real) {
    __real___cudaRegisterManagedVar(real, host, device, name, is_extern, size, is_constant,
                                    is_global);
  });
}

// Host code calls this before it first touches a managed variable.
char __wrap___cudaInitModule(void** handle) {
  Source* source = find(registry().sources, handle);
  if (!source) return __real___cudaInitModule(handle);
  const std::scoped_lock lock(source->loading);
  if (!source->whole) load(*source, nullptr);
  return source->whole ? __real___cudaInitModule(source->whole) : char{0};
}

}  // extern "C"
}  // namespace gpubuild
