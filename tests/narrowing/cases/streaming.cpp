// Nothing here names the enums. Without their operators, c10::str would print a raw byte.
#include <torch/types.h>

namespace streaming_case {
struct none {};
template <class T> none operator<<(std::ostream&, const T&);
template <class T> constexpr bool printable =
    !std::is_same_v<decltype(std::declval<std::ostream&>() << std::declval<T>()), none>;
}  // namespace streaming_case

extern "C" long streaming() {
  const at::Tensor t = at::ones({1});
  const auto text = c10::str(t.device().type(), t.layout(), decltype(t.qscheme()){});
  return std::hash<std::string>()(text) % 100000 * 2 +
         streaming_case::printable<decltype(t.device().type())>;
}
