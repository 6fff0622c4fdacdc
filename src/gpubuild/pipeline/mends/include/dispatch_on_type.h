// Lets torch's AT_DISPATCH macros take `tensor.type()`, as they did up to torch 2.7.
// It is a template so that it needs none of torch's headers, and leaves their order to the source.
#pragma once

namespace detail {
template <typename TypeProperties>
auto scalar_type(const TypeProperties& type) -> decltype(type.scalarType()) {
  return type.scalarType();
}
}  // namespace detail
