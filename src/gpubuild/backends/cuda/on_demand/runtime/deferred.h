// What a build tells the run-time part. gpubuild generates the definitions, in linking.py.
#pragma once

namespace gpubuild {

constexpr int kDeferredMagic = 0x67626b31;

// The code that serves GPUs of one compute capability, such as {86, "sm_80"}.
struct Target {
  int capability;
  const char* code;
};

// A source's launch stubs register this in place of a fatbin, which also starts with its magic.
struct DeferredSource {
  int magic;
  const char* key;  // names the source in the archive and in the cache
  const char* path;
  const Target* targets;  // ends with a capability of 0
};

}  // namespace gpubuild

#pragma GCC visibility push(hidden)
extern "C" {
// The device text and the commands of every deferred source. Only gpubuild reads it.
extern const char gpubuild_archive_start[];
extern const char gpubuild_archive_end[];
// The Python that ran the build, and the folder that held its gpubuild.
extern const char gpubuild_python[];
extern const char gpubuild_package_folder[];
}
#pragma GCC visibility pop
