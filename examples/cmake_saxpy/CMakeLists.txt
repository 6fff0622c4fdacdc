cmake_minimum_required(VERSION 3.25.2)
project(cmake_saxpy LANGUAGES CXX CUDA)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
# find_package(Torch) works with the launcher too, but it wants all of CUDA's libraries.
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c
          "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
  OUTPUT_VARIABLE TORCH OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

Python_add_library(_C MODULE WITH_SOABI csrc/module.cpp csrc/saxpy.cu)
target_compile_features(_C PRIVATE cxx_std_20 cuda_std_20)
target_compile_options(_C PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>)
target_include_directories(_C SYSTEM PRIVATE
  "${TORCH}/include" "${TORCH}/include/torch/csrc/api/include")
target_link_directories(_C PRIVATE "${TORCH}/lib")
target_link_libraries(_C PRIVATE c10 c10_cuda torch_cpu torch_python)

install(TARGETS _C DESTINATION cmake_saxpy)
