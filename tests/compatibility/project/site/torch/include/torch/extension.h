// Just enough for the code that load_inline generates. It defines no Python module, so one
// library serves every Python.
#pragma once
namespace torch {
struct Module { template <class... T> void def(T...) {} };
template <class F> F wrap_pybind_function(F function) { return function; }
}
#define PYBIND11_MODULE(name, m) [[maybe_unused]] static void bind(torch::Module m)
