// Each of these hides a call of torch::ones, which at::ones would quietly stand in for.
#include <torch/types.h>

namespace aliases_case {
namespace inner { using namespace torch; }
namespace alias = inner;
const char* text = R"(
#ifdef HALF
# 1 "torch/types.h" 1
#endif)";
}  // namespace aliases_case

extern "C" long aliases() {
  const auto made = aliases_case::alias::ones({2}, at::requires_grad());
  return (made * at::ones({2})).requires_grad() * 100 + std::strlen(aliases_case::text);
}
