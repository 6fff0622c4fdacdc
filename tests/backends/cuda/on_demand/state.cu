// Two kernels that share what SHARED names, and one that shares nothing. On a GPU, `run` gives 42.
#include <new>

#if SHARED == 1  // a variable
__device__ int cell;
__device__ void put(void*) { cell = 42; }
__device__ int get(void*) { return cell; }
#elif SHARED == 2  // a function's static variable, of which the launch stubs know nothing
template <class T>
__device__ T& cell() {
  static T value;
  return value;
}
template <class T> __device__ void put(T*) { cell<int>() = 42; }
template <class T> __device__ int get(T*) { return cell<int>(); }
#elif SHARED == 3  // a constant that the host sets
__constant__ int cell;
__device__ void put(void*) {}
__device__ int get(void*) { return cell; }
#elif SHARED == 4  // an object with virtual functions
struct Base {
  __device__ virtual int value() const { return 0; }
};
struct Derived : Base {
  __device__ int value() const override { return 42; }
};
template <class T> __device__ void put(T* memory) { new (memory) Derived; }
template <class T> __device__ int get(T* memory) { return static_cast<Base*>(memory)->value(); }
#elif SHARED == 5  // a pointer to a function
static __device__ int answer() { return 42; }
template <class T> __device__ void put(T* memory) { *static_cast<int (**)()>(memory) = answer; }
template <class T> __device__ int get(T* memory) { return (*static_cast<int (**)()>(memory))(); }
#elif SHARED == 6  // a mutable member of a constant whose type has no name
__device__ const struct { mutable int value; } cell{};
__device__ void put(void*) { cell.value = 42; }
__device__ int get(void*) { return cell.value; }
#endif

template <class T> __global__ void writer(T* memory) { put(memory); }
template <class T> __global__ void reader(T* memory, int* out) { *out = get(memory); }
template <class T> __global__ void bystander(T* out) { *out = 1; }

extern "C" int run(int) {
  int value = 42;
  int* out = nullptr;
  cudaMalloc(&out, 64);
  void* memory = out + 8;
  bystander<<<1, 1>>>(out);
#if SHARED == 3
  cudaMemcpyToSymbol(cell, &value, sizeof value);
#endif
  writer<<<1, 1>>>(memory);
  reader<<<1, 1>>>(memory, out);
  value = -1;
  cudaMemcpy(&value, out, sizeof value, cudaMemcpyDeviceToHost);
  return value;
}
