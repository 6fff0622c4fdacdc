#include "include/base.h"
extern "C" __global__ void fill(int* out) { *out = BASE; }
