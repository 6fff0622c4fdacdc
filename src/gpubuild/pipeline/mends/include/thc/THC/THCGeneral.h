// Stands in for the header that torch 1.11 removed.
#include "THC.h"
