// Files, and the gpubuild process that compiles.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace gpubuild {

// An open file. One that could not be opened reads as empty.
class File {
 public:
  static File open(const std::string& path);
  static File in_memory();
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  int descriptor() const { return descriptor_; }
  std::string read() const;

 private:
  explicit File(int descriptor) : descriptor_(descriptor) {}
  int descriptor_;
};

// The path of the library or program that this code is linked into, for messages.
std::string this_library();

// Runs gpubuild with the archive as descriptor 3, and gives what it wrote to descriptor 4 after its
// greeting. Gives nothing if no gpubuild answered.
std::optional<std::string> ask_gpubuild(const std::vector<std::string>& arguments);

}  // namespace gpubuild
