// Older releases of clang include this header in every CUDA source. CUDA 13 has none.
