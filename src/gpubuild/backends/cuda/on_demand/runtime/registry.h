// Holds back what deferred sources register with CUDA's runtime, until it is first used.
#pragma once

namespace gpubuild {

// If `address` is that of a deferred kernel or device variable, gets its code and registers it.
// The runtime then knows it by the same address, just as in an ordinary build.
void prepare(const void* address);

}  // namespace gpubuild
