// The files and the reply that this reads are described in ../ready.py.
#include "code.h"

#include <pwd.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <stdexcept>
#include <string_view>

#include "process.h"

namespace gpubuild {
namespace {

struct RecordHeader {
  char magic[4];
  uint32_t checksum;  // the CRC-32 of the label and the fatbin
  uint64_t label_size;
  uint64_t fatbin_size;
};

struct FatbinHeader {
  uint32_t magic;
  uint16_t version;
  uint16_t header_size;
  uint64_t entries_size;
};

uint32_t crc32(std::string_view bytes) {
  static constexpr auto table = [] {
    std::array<uint32_t, 256> remainders{};
    for (uint32_t byte = 0; byte < 256; ++byte) {
      uint32_t value = byte;
      for (int bit = 0; bit < 8; ++bit) value = (value >> 1U) ^ (value & 1U ? 0xedb88320 : 0);
      remainders[byte] = value;
    }
    return remainders;
  }();
  uint32_t crc = ~0U;
  for (const unsigned char byte : bytes) crc = table[(crc ^ byte) & 0xffU] ^ (crc >> 8U);
  return ~crc;
}

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

// Where gpubuild's cache is, in the usual cases. In any other, gpubuild itself finds the code.
std::string cache_folder() {
  std::string home = variable("HOME");
  if (home.empty()) {
    if (const passwd* user = getpwuid(getuid())) home = user->pw_dir;
  }
  const std::string chosen = variable("GPUBUILD_CACHE_DIR");
  if (!chosen.empty()) return chosen.rfind("~/", 0) == 0 ? home + chosen.substr(1) : chosen;
  const std::string caches = variable("XDG_CACHE_HOME");
  return (caches.empty() ? home + "/.cache" : caches) + "/gpubuild";
}

bool compiling_is_forbidden() {
  const std::string value = variable("GPUBUILD_NO_JIT");
  for (const char* off : {"", "0", "false", "no", "off"}) {
    if (strcasecmp(value.c_str(), off) == 0) return false;
  }
  return true;
}

// Takes one record off the front of `records`. Gives its fatbin if it is intact and has `label`.
std::optional<std::string_view> take_record(std::string_view& records, const std::string& label) {
  RecordHeader header{};
  if (records.size() < sizeof header) return std::nullopt;
  std::memcpy(&header, records.data(), sizeof header);
  const auto body = records.substr(sizeof header, header.label_size + header.fatbin_size);
  if (std::memcmp(header.magic, "GBK1", 4) != 0 || header.fatbin_size < sizeof(FatbinHeader) ||
      header.label_size != label.size() || body.size() != label.size() + header.fatbin_size ||
      body.substr(0, label.size()) != label || crc32(body) != header.checksum) {
    return std::nullopt;
  }
  records.remove_prefix(sizeof header + body.size());
  return body.substr(label.size());
}

// One fatbin with the entries of a record for each target, if `records` are those of `kernel`.
std::optional<Code> join_records(std::string_view records, const DeferredSource& source,
                                 const std::vector<std::string>& targets,
                                 const std::string& kernel) {
  FatbinHeader header{};
  std::string joined(sizeof header, '\0');
  for (const std::string& target : targets) {
    std::string label = source.key;
    label.append(" ").append(target).append(" ").append(kernel);
    const auto fatbin = take_record(records, label);
    if (!fatbin) return std::nullopt;
    std::memcpy(&header, fatbin->data(), sizeof header);
    joined += fatbin->substr(header.header_size, header.entries_size);
  }
  header.header_size = sizeof header;
  header.entries_size = joined.size() - sizeof header;
  std::memcpy(joined.data(), &header, sizeof header);
  return Code{std::move(joined), kernel.empty()};
}

std::optional<Code> cached_code(const DeferredSource& source,
                                const std::vector<std::string>& targets,
                                const std::string& kernel) {
  char ending[16] = "-all";
  if (!kernel.empty()) std::snprintf(ending, sizeof ending, "-%08x", crc32(kernel));
  const std::string folder = cache_folder() + "/v1/kernels/" + source.key + "/";
  std::string records;
  for (const std::string& target : targets) {
    const File file = File::open(folder + target + ending);
    records += file.read();
    futimens(file.descriptor(), nullptr);  // trimming takes the least recently used
  }
  return join_records(records, source, targets, kernel);
}

}  // namespace

Code obtain_code(const DeferredSource& source, const std::vector<std::string>& targets,
                 const std::string& kernel) {
  if (auto code = cached_code(source, targets, "")) return std::move(*code);
  if (auto code = cached_code(source, targets, kernel)) return std::move(*code);

  std::string listed;
  for (const std::string& target : targets) listed += (listed.empty() ? "" : ",") + target;
  const std::string what = (kernel.empty() ? "" : kernel + " of ") + source.path + " for " + listed;
  if (compiling_is_forbidden()) {
    throw std::runtime_error("GPUBUILD_NO_JIT forbids compiling " + what + ", and " +
                             cache_folder() + " does not have it\nfix: gpubuild finish " +
                             this_library() + ", and keep the cache (GPUBUILD_CACHE_DIR)");
  }
  const auto reply = ask_gpubuild({"finish", "--first-use", "1", source.key, listed, kernel});
  if (!reply) {
    throw std::runtime_error(this_library() + " needs gpubuild to compile " + what + ", and " +
                             gpubuild_python + " cannot start it\nfix: put gpubuild on PATH");
  }
  if (auto code = join_records(*reply, source, targets, "")) return std::move(*code);
  if (auto code = join_records(*reply, source, targets, kernel)) return std::move(*code);
  const bool is_message = !reply->empty() && reply->rfind("GBK1", 0) != 0;
  throw std::runtime_error(is_message ? *reply : "gpubuild was stopped while it compiled " + what);
}

}  // namespace gpubuild
