// Preloaded into modelcut, this counts the calls that change the disk. At the one that FAULT_AT numbers it kills the
// process or, if FAULT is "full", fails that call and each later one that needs room. FAULT_LOG gets a byte for each.

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>

namespace {

std::atomic<long> calls;
long fault_at, log_file;
bool is_full;

// Compilers and runners are spared.
__attribute__((constructor)) void start() {
  fault_at = std::atol(std::getenv("FAULT_AT"));
  is_full = std::strcmp(std::getenv("FAULT"), "full") == 0;
  log_file = open(std::getenv("FAULT_LOG"), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
  unsetenv("LD_PRELOAD");
}

bool fails() {
  syscall(SYS_write, log_file, ".", 1);
  if (++calls < fault_at) return false;
  if (!is_full) kill(getpid(), SIGKILL);
  errno = ENOSPC;
  return true;
}

bool is_file(int descriptor) {
  struct stat status;
  return descriptor > 2 && fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode);
}

}  // namespace

#define FAIL(result, name, parameters, arguments, applies)                             \
  extern "C" result faulty_##name parameters __asm__(#name);                           \
  result faulty_##name parameters {                                                    \
    if ((applies) && fails()) return -1;                                               \
    return reinterpret_cast<result(*) parameters>(dlsym(RTLD_NEXT, #name)) arguments;  \
  }

FAIL(int, mkdir, (const char* path, mode_t mode), (path, mode), access(path, F_OK) != 0)
FAIL(int, rename, (const char* from, const char* to), (from, to), true)
FAIL(int, fsync, (int file), (file), true)
FAIL(ssize_t, write, (int file, const void* data, size_t size), (file, data, size), is_file(file))
FAIL(ssize_t, pwrite64, (int file, const void* data, size_t size, off64_t at), (file, data, size, at), true)
FAIL(ssize_t, copy_file_range, (int from, off64_t* a, int to, off64_t* b, size_t size, unsigned flags),
     (from, a, to, b, size, flags), true)
