// Maps Android's shared libraries into this process, unmodified, and binds them to each other and to bionic.h.
//
// The system's loader cannot: it would refuse their symbol versions, and mix their C++ library with this program's.

#pragma once

#include <elf.h>
#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstddef>
#include <string_view>
#include <unordered_map>

#include "bionic.h"

namespace linker {

#ifdef __aarch64__
enum : uint32_t { kAbsolute = R_AARCH64_ABS64, kData = R_AARCH64_GLOB_DAT, kJump = R_AARCH64_JUMP_SLOT };
enum : uint32_t { kRelative = R_AARCH64_RELATIVE };
#else
enum : uint32_t { kAbsolute = R_X86_64_64, kData = R_X86_64_GLOB_DAT, kJump = R_X86_64_JUMP_SLOT };
enum : uint32_t { kRelative = R_X86_64_RELATIVE };
#endif
enum : uint32_t { kBitmapSection = 19, kAndroidBitmapSection = 0x6fffff00, kAndroidPackedSection = 0x60000002 };

template <typename T>
struct Span {
  const T* first;
  size_t count;
  const T* begin() const { return first; }
  const T* end() const { return first + count; }
};

struct Library {
  std::string path;
  const char* file;
  char* base;
  Span<Elf64_Phdr> segments;
  Span<Elf64_Shdr> sections;
  Span<Elf64_Sym> symbols;
  const char* names;

  template <typename T>
  Span<T> entries(const Elf64_Shdr& section) const {
    return {reinterpret_cast<const T*>(file + section.sh_offset), section.sh_size / sizeof(T)};
  }
};

inline std::vector<Library> libraries;
inline std::unordered_map<std::string_view, char*> exports;

// An import that nothing defines, such as JNI's, gets an address in this range, at which any use is a fault.
constexpr size_t kTraps = 1 << 16, kTrapBytes = 64;
inline char* traps;
inline std::vector<std::string> trapped;

[[noreturn]] inline void refuse(const std::string& path, const std::string& cause) {
  wire::fail(path.substr(path.rfind('/') + 1) + " " + cause, wire::kBadLibrary);
}

inline void on_fault(int, siginfo_t* fault, void*) {
  const size_t index = (static_cast<char*>(fault->si_addr) - traps) / kTrapBytes;
  if (index < trapped.size()) refuse("the library", "calls " + trapped[index] + ", which only Android has");
}

inline char* reserve(size_t size) {
  return static_cast<char*>(mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

inline void map_segment(const Library& library, const Elf64_Phdr& segment, int descriptor) {
  const size_t page = sysconf(_SC_PAGESIZE), skipped = segment.p_vaddr % page;
  const int rights = PROT_READ | (segment.p_flags & PF_W ? PROT_WRITE : 0) | (segment.p_flags & PF_X ? PROT_EXEC : 0);
  char* start = library.base + segment.p_vaddr - skipped;
  const size_t stored = skipped + segment.p_filesz;
  if (mprotect(start, skipped + segment.p_memsz, rights) ||
      (segment.p_filesz &&
       mmap(start, stored, rights, MAP_PRIVATE | MAP_FIXED, descriptor, segment.p_offset - skipped) == MAP_FAILED)) {
    refuse(library.path, "cannot be mapped: " + std::string(std::strerror(errno)));
  }
  if (segment.p_memsz > segment.p_filesz) std::memset(start + stored, 0, -stored % page);
}

inline Library map(const std::string& path) {
  const int descriptor = open(path.c_str(), O_RDONLY);
  void* file = mmap(nullptr, lseek(descriptor, 0, SEEK_END), PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (file == MAP_FAILED) refuse(path, "cannot be read");
  Library library{path, static_cast<const char*>(file)};
  const auto& header = *static_cast<const Elf64_Ehdr*>(file);
  library.segments = {reinterpret_cast<const Elf64_Phdr*>(library.file + header.e_phoff), header.e_phnum};
  library.sections = {reinterpret_cast<const Elf64_Shdr*>(library.file + header.e_shoff), header.e_shnum};

  size_t size = 0;
  for (const auto& segment : library.segments) {
    if (segment.p_type == PT_TLS) refuse(path, "has thread-local storage of Android's own kind");
    size = std::max<size_t>(size, segment.p_vaddr + segment.p_memsz);
  }
  library.base = reserve(size);
  for (const auto& segment : library.segments) {
    if (segment.p_type == PT_LOAD) map_segment(library, segment, descriptor);
  }
  close(descriptor);

  for (const auto& section : library.sections) {
    if (section.sh_type != SHT_DYNSYM) continue;
    library.symbols = library.entries<Elf64_Sym>(section);
    library.names = library.file + library.sections.first[section.sh_link].sh_offset;
  }
  for (const auto& symbol : library.symbols) {
    if (ELF64_ST_TYPE(symbol.st_info) == STT_GNU_IFUNC) refuse(path, "has functions that are chosen at load");
    if (symbol.st_shndx != SHN_UNDEF) exports.emplace(library.names + symbol.st_name, library.base + symbol.st_value);
  }
  return library;
}

// The libraries' unwinder asks this for their tables. An exception that none of them catches ends the process.
inline int each_library(int (*visit)(dl_phdr_info*, size_t, void*), void* context) {
  for (const auto& library : libraries) {
    dl_phdr_info info{reinterpret_cast<Elf64_Addr>(library.base), library.path.c_str(), library.segments.first,
                      static_cast<Elf64_Half>(library.segments.count)};
    if (const int result = visit(&info, offsetof(dl_phdr_info, dlpi_adds), context)) return result;
  }
  return 0;
}

inline char* resolve(const Library& library, const Elf64_Sym& symbol) {
  const char* name = library.names + symbol.st_name;
  if (const auto found = exports.find(name); found != exports.end()) return found->second;
  void* provided = std::strcmp(name, "dl_iterate_phdr") ? bionic::find(name) : bionic::address(each_library);
  if (provided || ELF64_ST_BIND(symbol.st_info) == STB_WEAK) return static_cast<char*>(provided);
  if (trapped.size() == kTraps) refuse(library.path, "imports too much that only Android has");
  trapped.push_back(name);
  return traps + (trapped.size() - 1) * kTrapBytes;
}

inline void apply(const Library& library, const Elf64_Rela& relocation) {
  const uint32_t type = ELF64_R_TYPE(relocation.r_info);
  if (type != kRelative && type != kAbsolute && type != kData && type != kJump) {
    refuse(library.path, "has relocations of type " + std::to_string(type));
  }
  char* target = type == kRelative ? library.base : resolve(library, library.symbols.first[relocation.r_info >> 32]);
  *reinterpret_cast<char**>(library.base + relocation.r_offset) = target + relocation.r_addend;
}

// An even word is the place of one pointer, and an odd one says which of the next 63 words are pointers too.
inline void apply_bitmap(const Library& library, Span<uint64_t> words) {
  uintptr_t* next = nullptr;
  for (const uint64_t word : words) {
    const bool is_place = word % 2 == 0;
    if (is_place) next = reinterpret_cast<uintptr_t*>(library.base + word);
    for (uint64_t bits = is_place ? 1 : word >> 1, i = 0; bits; bits >>= 1, i++) {
      if (bits & 1) next[i] += reinterpret_cast<uintptr_t>(library.base);
    }
    next += is_place ? 1 : 63;
  }
}

inline void relocate(const Library& library) {
  for (const auto& section : library.sections) {
    if (!(section.sh_flags & SHF_ALLOC)) continue;
    if (section.sh_type == kAndroidPackedSection) refuse(library.path, "has packed relocations");
    if (section.sh_type == kBitmapSection || section.sh_type == kAndroidBitmapSection) {
      apply_bitmap(library, library.entries<uint64_t>(section));
    } else if (section.sh_type == SHT_RELA) {
      for (const auto& relocation : library.entries<Elf64_Rela>(section)) apply(library, relocation);
    }
  }
}

inline void construct(const Library& library) {
  for (const auto& section : library.sections) {
    if (section.sh_type != SHT_INIT_ARRAY) continue;
    const Span<void (*)()> constructors{reinterpret_cast<void (**)()>(library.base + section.sh_addr),
                                        section.sh_size / sizeof(void*)};
    for (const auto constructor : constructors) {
      if (constructor && reinterpret_cast<intptr_t>(constructor) != -1) constructor();
    }
  }
}

// Each library comes after those that it needs.
inline void load(const std::vector<std::string>& paths) {
  traps = reserve(kTraps * kTrapBytes);
  struct sigaction handler {};
  handler.sa_sigaction = on_fault;
  handler.sa_flags = SA_SIGINFO | SA_RESETHAND;
  sigaction(SIGSEGV, &handler, nullptr);

  for (const auto& path : paths) libraries.push_back(map(path));
  for (const auto& library : libraries) relocate(library);
  for (const auto& library : libraries) construct(library);
}

inline void* find(const std::string& name) {
  const auto found = exports.find(name);
  if (found == exports.end()) refuse("the library", "does not define " + name);
  return found->second;
}

}  // namespace linker
