// clang includes this header in every CUDA source, and a toolkit without cuRAND has none.
