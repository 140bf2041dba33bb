// Android's C library, as far as an inference library uses it, on top of this machine's.
//
// On 64-bit processors most functions take the same arguments in both. Only the others are written here.

#pragma once

#include <dlfcn.h>
#include <locale.h>
#include <pthread.h>
#include <signal.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdarg>
#include <cwchar>
#include <map>

#include "wire.h"

namespace bionic {

#ifdef __aarch64__
// Android's code finds its stack guard among the first thread-local bytes, so nothing that changes may lie there.
__attribute__((used)) thread_local char stack_guard[64] = {1};
#endif

// Older code names the standard streams by their place in this array.
inline char standard_streams[3][152];

template <typename T>
T translate(T argument) {
  return argument;
}

inline FILE* translate(FILE* stream) {
  FILE* const ours[] = {stdin, stdout, stderr};
  for (int i = 0; i < 3; i++) {
    if (static_cast<void*>(stream) == standard_streams[i]) return ours[i];
  }
  return stream;
}

template <auto function, typename... Arguments>
auto on_stream(Arguments... arguments) {
  return function(translate(arguments)...);
}

inline int print(FILE* stream, const char* format, ...) {
  va_list values;
  va_start(values, format);
  const int printed = std::vfprintf(translate(stream), format, values);
  va_end(values);
  return printed;
}

inline int print_list(FILE* stream, const char* format, va_list values) {
  return std::vfprintf(translate(stream), format, values);
}

inline int log_list(int priority, const char*, const char* format, va_list values) {
  constexpr int kWarning = 5;
  if (priority < kWarning) return 0;
  std::vfprintf(stderr, format, values);
  return std::fputc('\n', stderr);
}

inline int log(int priority, const char* tag, const char* format, ...) {
  va_list values;
  va_start(values, format);
  const int printed = log_list(priority, tag, format, values);
  va_end(values);
  return printed;
}

inline int log_text(int priority, const char* tag, const char* text) { return log(priority, tag, "%s", text); }

inline void failed_assertion(const char* file, int line, const char*, const char* condition) {
  std::fprintf(stderr, "%s:%d: assertion failed: %s\n", file, line, condition);
  std::abort();
}

inline int ignore() { return 0; }

inline int no_property(const char*, char* value) { return *value = 0; }

inline long configuration(int name) {
  if (name == 39 || name == 40) return sysconf(_SC_PAGESIZE);
  if (name == 96) return sysconf(_SC_NPROCESSORS_CONF);
  if (name == 97) return sysconf(_SC_NPROCESSORS_ONLN);
  if (name == 98) return sysconf(_SC_PHYS_PAGES);
  errno = EINVAL;
  return -1;
}

// Android's sets of signals and its mutexes are smaller than ours.
inline int all_signals(uint64_t* set) {
  *set = ~uint64_t{0};
  return 0;
}

inline int mask_signals(int how, const uint64_t* set, uint64_t* old) {
  sigset_t ours{}, previous{};
  if (set) std::memcpy(&ours, set, sizeof *set);
  const int error = pthread_sigmask(how, set ? &ours : nullptr, &previous);
  if (old) std::memcpy(old, &previous, sizeof *old);
  return error;
}

inline int new_mutex(void* mutex, const pthread_mutexattr_t* attributes) {
  pthread_mutex_t ours;
  const int error = pthread_mutex_init(&ours, attributes);
  std::memcpy(mutex, &ours, 40);
  return error;
}

// Android knows no locale but C, with or without UTF-8.
inline const char* locale_name(const char* name) {
  return !name || !std::strcmp(name, "C") || !std::strcmp(name, "POSIX") ? name : "C.UTF-8";
}

inline locale_t new_locale(int mask, const char* name, locale_t base) {
  return newlocale(mask, locale_name(name), base);
}

inline char* set_locale(int category, const char* name) { return setlocale(category, locale_name(name)); }

template <typename T>
void* address(T* thing) {
  return reinterpret_cast<void*>(thing);
}

inline void* system_symbol(const char* name) { return dlsym(RTLD_DEFAULT, name); }

// What an Android library gets when it imports `name` from the system, or null.
inline void* find(const std::string& name) {
  static const std::map<std::string, void*> different = {
      {"__sF", standard_streams},
      {"fprintf", address(print)},
      {"vfprintf", address(print_list)},
      {"fputc", address(on_stream<fputc, int, FILE*>)},
      {"fputs", address(on_stream<fputs, const char*, FILE*>)},
      {"fwrite", address(on_stream<fwrite, const void*, size_t, size_t, FILE*>)},
      {"fflush", address(on_stream<fflush, FILE*>)},
      {"ferror", address(on_stream<ferror, FILE*>)},
      {"fputwc", address(on_stream<fputwc, wchar_t, FILE*>)},
      {"__android_log_print", address(log)},
      {"__android_log_vprint", address(log_list)},
      {"__android_log_write", address(log_text)},
      {"__assert2", address(failed_assertion)},
      {"__system_property_get", address(no_property)},
      // These repeat what has been written to stderr.
      {"android_set_abort_message", address(ignore)},
      {"syslog", address(ignore)},
      {"sysconf", address(configuration)},
      {"sigfillset", address(all_signals)},
      {"pthread_sigmask", address(mask_signals)},
      {"pthread_mutex_init", address(new_mutex)},
      {"newlocale", address(new_locale)},
      {"setlocale", address(set_locale)},
      // Before 2.33, glibc has these only in a static library.
      {"stat", address(stat)},
      {"fstat", address(fstat)},
      {"lstat", address(lstat)},
      {"fstatat", address(fstatat)},
      // The same under another name. A checked function only has a further argument, at the end.
      {"__errno", system_symbol("__errno_location")},
      {"strerror_r", system_symbol("__xpg_strerror_r")},
      {"__gnu_strerror_r", system_symbol("strerror_r")},
      {"__strlen_chk", system_symbol("strlen")},
      {"__strchr_chk", system_symbol("strchr")},
      {"__strrchr_chk", system_symbol("strrchr")},
      {"__write_chk", system_symbol("write")},
      // Android's `long double` has 128 bits on every processor.
      {"frexpl", system_symbol("frexpf128")},
      {"ldexpl", system_symbol("ldexpf128")},
      {"strtold", system_symbol("strtof128")},
      {"strtold_l", system_symbol("strtof128_l")},
      {"wcstold", system_symbol("wcstof128")},
      // These take structures or constants of Android's own, and no inference has needed them.
      {"sigaction", nullptr},
      {"sigemptyset", nullptr},
      {"getaddrinfo", nullptr},
      {"pathconf", nullptr},
      {"pthread_attr_init", nullptr},
  };
  if (const auto found = different.find(name); found != different.end()) return found->second;
  // This program's C++ library is not Android's, and must not stand in for it.
  const bool is_cxx = name.rfind("_Z", 0) == 0 || name.rfind("__gxx", 0) == 0 || name.rfind("_Unwind", 0) == 0;
  return is_cxx ? nullptr : system_symbol(name.c_str());
}

}  // namespace bionic
