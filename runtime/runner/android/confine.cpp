// Becomes a command that can reach only the given files and folders, and no network.
//
//   confine HOME PATH... -- COMMAND [ARGUMENT]...
//
// It may write only in HOME and to devices. Landlock does this where the kernel has it, and otherwise
// a root folder of the command's own. Containers tend to allow one or the other.

#include <fcntl.h>
#include <linux/audit.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <string>
#include <vector>

namespace {

using Paths = std::vector<std::string>;

// Declared here, since the kernel is often newer than the compiler's headers.
enum : long { kIoUringSetup = 425, kCreateRuleset = 444, kAddRule = 445, kRestrictSelf = 446 };
enum : uint64_t { kExecute = 1, kWriteFile = 2, kReadFile = 4, kReadFolder = 8 };
enum : uint64_t { kRemove = 0x30, kMakeFolder = 0x80, kMakeFile = 0x100, kTruncate = 0x4000 };

bool is_device(const std::string& path) { return path.rfind("/dev/", 0) == 0; }

bool restrict_with_landlock(const Paths& paths) {
  const long version = syscall(kCreateRuleset, nullptr, 0, 1);
  if (version < 1) return false;
  // Version 2 adds the right to move a file, and 3 the right to truncate one.
  const uint64_t every_right = (1 << (version >= 3 ? 15 : version == 2 ? 14 : 13)) - 1;
  const int ruleset = syscall(kCreateRuleset, &every_right, sizeof every_right, 0);
  for (const auto& path : paths) {
    struct __attribute__((packed)) {
      uint64_t rights;
      int32_t descriptor;
    } rule{kExecute | kReadFile, open(path.c_str(), O_PATH | O_CLOEXEC)};
    struct stat status {};
    if (fstat(rule.descriptor, &status)) continue;
    rule.rights |= (S_ISDIR(status.st_mode) ? kReadFolder : 0) | (is_device(path) ? kWriteFile : 0);
    if (path == paths.front()) rule.rights |= every_right & (kWriteFile | kRemove | kMakeFolder | kMakeFile | kTruncate);
    if (syscall(kAddRule, ruleset, 1, &rule, 0)) return false;
    close(rule.descriptor);
  }
  return syscall(kRestrictSelf, ruleset, 0) == 0;
}

bool write_to(const char* path, const std::string& text) {
  const int descriptor = open(path, O_WRONLY | O_CLOEXEC);
  return write(descriptor, text.data(), text.size()) > 0 && close(descriptor) == 0;
}

bool restrict_with_mounts(const Paths& paths) {
  const std::string user = std::to_string(getuid()), group = std::to_string(getgid());
  if (unshare(CLONE_NEWUSER | CLONE_NEWNS)) return false;
  write_to("/proc/self/setgroups", "deny");
  if (!write_to("/proc/self/uid_map", "0 " + user + " 1") || !write_to("/proc/self/gid_map", "0 " + group + " 1")) return false;

  // The paths are opened first, since the new root may cover some of them.
  const std::string root = "/run";
  if (mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr)) return false;
  std::vector<int> descriptors;
  for (const auto& path : paths) descriptors.push_back(open(path.c_str(), O_PATH | O_CLOEXEC));
  if (mount("tmpfs", root.c_str(), "tmpfs", 0, nullptr)) return false;
  for (size_t i = 0; i < paths.size(); i++) {
    const std::string source = "/proc/self/fd/" + std::to_string(descriptors[i]), place = root + paths[i];
    struct stat status {};
    struct statvfs volume {};
    if (fstat(descriptors[i], &status) || access(place.c_str(), F_OK) == 0) continue;
    std::error_code ignored;
    std::filesystem::create_directories(S_ISDIR(status.st_mode) ? place : place.substr(0, place.rfind('/')), ignored);
    if (!S_ISDIR(status.st_mode)) close(creat(place.c_str(), 0600));
    if (mount(source.c_str(), place.c_str(), nullptr, MS_BIND | MS_REC, nullptr)) continue;
    if (i == 0 || is_device(paths[i]) || statvfs(place.c_str(), &volume)) continue;
    const auto kept = volume.f_flag & (MS_NOSUID | MS_NODEV | MS_NOEXEC);
    if (mount(nullptr, place.c_str(), nullptr, MS_BIND | MS_REMOUNT | MS_RDONLY | kept, nullptr)) return false;
  }
  return chroot(root.c_str()) == 0 && chdir("/") == 0;
}

bool drop_capabilities() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  __user_cap_data_struct none[2] = {};
  return syscall(SYS_capset, &header, none) == 0;
}

bool deny_sockets() {
#ifdef __aarch64__
  constexpr uint32_t kArchitecture = AUDIT_ARCH_AARCH64;
#else
  constexpr uint32_t kArchitecture = AUDIT_ARCH_X86_64;
#endif
  // Calls are also denied by any other numbering than this processor's own.
  sock_filter filter[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, arch)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, kArchitecture, 0, 5),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, 0x40000000, 3, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_socket, 2, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, kIoUringSetup, 1, 0),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EACCES),
  };
  const sock_fprog program{sizeof filter / sizeof *filter, filter};
  return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

// Whatever started modelcut may have left a descriptor open to a secret.
void close_inherited() {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", ignored)) {
    const int descriptor = std::stoi(entry.path().filename());
    if (descriptor > STDERR_FILENO) fcntl(descriptor, F_SETFD, FD_CLOEXEC);
  }
}

}  // namespace

int main(int, char** argv) {
  Paths paths;
  for (argv++; *argv && std::strcmp(*argv, "--"); argv++) paths.push_back(*argv);
  close_inherited();
  const bool is_confined = prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
                           (restrict_with_landlock(paths) || restrict_with_mounts(paths)) && drop_capabilities() &&
                           deny_sockets();
  if (is_confined && *argv) execv(argv[1], argv + 1);
  std::perror(is_confined ? argv[1] : "cannot confine it, which takes Landlock or user namespaces");
  return 78;  // As a runner does whose libraries cannot be loaded.
}
