#include "include/base.h"
#ifndef EXTRA
#define EXTRA 0
#endif
extern "C" int answer() { return BASE + EXTRA; }
