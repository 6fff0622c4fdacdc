// Gets compiled code: from the cache if it is there, and otherwise by running gpubuild.
#pragma once

#include <string>
#include <vector>

#include "deferred.h"

namespace gpubuild {

struct Code {
  std::string fatbin;
  bool is_whole;  // it holds every kernel and variable of the source
};

// The code of `kernel` for these targets, or of the whole source if `kernel` is empty. It may be
// the whole source's in any case. Throws std::runtime_error with the cause and the fix.
Code obtain_code(const DeferredSource& source, const std::vector<std::string>& targets,
                 const std::string& kernel);

}  // namespace gpubuild
