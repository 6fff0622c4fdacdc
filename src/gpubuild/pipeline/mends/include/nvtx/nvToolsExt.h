// CUDA 12.9 removed version 2 of NVTX. Version 3 has the same functions, and needs no library.
#include <nvtx3/nvToolsExt.h>
