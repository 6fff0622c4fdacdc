// pybind11 reaches much of what binds a class by argument-dependent lookup and by `enable_if`.
#include <torch/extension.h>

enum class Rounding { Down, Nearest };
struct Counter {
  long count = 41;
};

extern "C" long classes() {
  const py::gil_scoped_acquire lock;
  const auto scope = py::module_::import("types").attr("ModuleType")("scope");
  py::enum_<Rounding>(scope, "Rounding").value("Nearest", Rounding::Nearest);
  py::class_<Counter, std::shared_ptr<Counter>>(scope, "Counter")
      .def_readwrite("count", &Counter::count);
  const auto counter = py::cast(std::make_shared<Counter>());
  return counter.attr("count").cast<long>() + py::int_(py::cast(Rounding::Nearest)).cast<long>();
}
