#include "process.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <string_view>
#include <system_error>

#include "deferred.h"

namespace gpubuild {
namespace {

constexpr int kArchiveDescriptor = 3;
constexpr int kReplyDescriptor = 4;
constexpr unsigned kCloseOnExec = 1;  // MFD_CLOEXEC, which old C libraries lack
constexpr std::string_view kGreeting = "gpubuild\n";

// The working folder is taken off the path, since its files could hide modules.
constexpr const char* kStartGpubuild =
    "import sys\n"
    "sys.path[:] = [*filter(None, sys.path), sys.argv.pop(1)]\n"
    "import importlib.util\n"
    "if importlib.util.find_spec('gpubuild'):\n"
    "    from gpubuild.cli import main\n"
    "    main()\n";

[[noreturn]] void fail_to_pass_archive() {
  throw std::system_error(errno, std::generic_category(), "cannot pass the kernels to gpubuild");
}

// The archive comes from memory, since the library's file may have been replaced or deleted.
void write_archive(const File& file) {
  for (const char* next = gpubuild_archive_start; next != gpubuild_archive_end;) {
    const ssize_t written = write(file.descriptor(), next, gpubuild_archive_end - next);
    if (written < 0 && errno != EINTR) fail_to_pass_archive();
    if (written > 0) next += written;
  }
}

// Only the reply tells how it went: a program that ignores SIGCHLD never learns an exit status.
void run(std::vector<std::string> words, const File& archive, const File& reply) {
  std::vector<char*> argv;
  argv.reserve(words.size() + 1);
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, archive.descriptor(), kArchiveDescriptor);
  posix_spawn_file_actions_adddup2(&actions, reply.descriptor(), kReplyDescriptor);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  // The launching thread may have blocked signals, and the compilers must still be able to end.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);

  pid_t child = 0;
  const int error = posix_spawnp(&child, argv[0], &actions, &attributes, argv.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  posix_spawnattr_destroy(&attributes);
  while (!error && waitpid(child, nullptr, 0) < 0 && errno == EINTR) {
  }
}

}  // namespace

File File::open(const std::string& path) {
  return File(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
}

File File::in_memory() {
  const File made(static_cast<int>(syscall(SYS_memfd_create, "gpubuild", kCloseOnExec)));
  // It must not already have one of the numbers that the child is to know it by.
  const int moved = fcntl(made.descriptor_, F_DUPFD_CLOEXEC, kReplyDescriptor + 1);
  if (moved < 0) fail_to_pass_archive();
  return File(moved);
}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

std::string File::read() const {
  const off_t size = lseek(descriptor_, 0, SEEK_END);
  std::string content(size < 0 ? 0 : size, '\0');
  const ssize_t got = pread(descriptor_, content.data(), content.size(), 0);
  content.resize(got < 0 ? 0 : got);
  return content;
}

std::string this_library() {
  Dl_info found{};
  return dladdr(gpubuild_python, &found) ? found.dli_fname : "the library";
}

std::optional<std::string> ask_gpubuild(const std::vector<std::string>& arguments) {
  const File archive = File::in_memory();
  const File reply = File::in_memory();
  write_archive(archive);
  // With -E, the variables that are meant for the program's own Python do not reach gpubuild's.
  const std::vector<std::string> commands[] = {
      {gpubuild_python, "-E", "-c", kStartGpubuild, gpubuild_package_folder},
      {"gpubuild"},
  };
  for (std::vector<std::string> words : commands) {
    words.insert(words.end(), arguments.begin(), arguments.end());
    run(std::move(words), archive, reply);
    const std::string said = reply.read();
    if (said.rfind(kGreeting, 0) == 0) return said.substr(kGreeting.size());
  }
  return std::nullopt;
}

}  // namespace gpubuild
