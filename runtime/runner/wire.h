// What every runner does alike: it answers requests on its pipes, and ends with its parent.
// src/driver/wire.rs describes the bytes.

#pragma once

#include <sys/resource.h>
#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <thread>
#include <vector>

// From gpu_probe.cpp.
extern "C" const char* probed_gpu();

namespace wire {

using Clock = std::chrono::steady_clock;

enum Tag : int64_t { kTensor, kInt, kString };
enum ScalarType : int64_t { kLong = 4, kFloat = 6 };
enum Status { kRefused = 1, kNoDevice = 69, kBadLibrary = 78 };

struct Tensor {
  int64_t type;
  std::vector<int64_t> shape;
  std::vector<uint8_t> bytes;
};

struct Request {
  std::string method;
  std::vector<Tensor> inputs;
};

inline FILE* replies;

[[noreturn]] inline void fail(const std::string& message, Status status = kRefused) {
  std::fprintf(stderr, "%s\n", message.c_str());
  std::_Exit(status);
}

// The end of the requests is the signal to stop.
inline void read_exactly(void* data, size_t size) {
  if (size > 0 && std::fread(data, size, 1, stdin) != 1) std::_Exit(0);
}

inline int64_t read_int() {
  int64_t value;
  read_exactly(&value, sizeof value);
  return value;
}

// A count, and then that many elements.
template <typename List>
List read_list() {
  List list(read_int(), 0);
  read_exactly(list.data(), list.size() * sizeof list[0]);
  return list;
}

inline void write_int(int64_t value) { std::fwrite(&value, sizeof value, 1, replies); }

inline void write_bytes(const void* data, size_t size) {
  write_int(size);
  std::fwrite(data, 1, size, replies);
}

inline void begin_reply(Clock::time_point started, size_t values) {
  write_int(std::chrono::duration_cast<std::chrono::nanoseconds>(Clock::now() - started).count());
  write_int(values);
}

inline void reply_int(int64_t value) {
  write_int(kInt);
  write_int(value);
}

inline void reply_string(const std::string& text) {
  write_int(kString);
  write_bytes(text.data(), text.size());
}

inline void reply_tensor(int64_t type, const std::vector<int64_t>& shape, const void* data, size_t size) {
  write_int(kTensor);
  write_int(type);
  write_int(shape.size());
  for (const auto dimension : shape) write_int(dimension);
  write_bytes(data, size);
}

// Sends the last reply and waits for a call. A request that names no method asks which GPU is in use.
inline Request next_request() {
  for (;;) {
    std::fflush(replies);
    Request request{read_list<std::string>(), std::vector<Tensor>(read_int())};
    for (auto& input : request.inputs) {
      input = Tensor{read_int(), read_list<std::vector<int64_t>>(), read_list<std::vector<uint8_t>>()};
    }
    if (!request.method.empty()) return request;
    begin_reply(Clock::now(), 1);
    reply_string(probed_gpu());
  }
}

inline void connect() {
  // A driver that is killed cannot stop a call that hangs, so the runner watches for that itself.
  std::thread([parent = getppid()] {
    while (getppid() == parent) std::this_thread::sleep_for(std::chrono::milliseconds(200));
    std::_Exit(1);
  }).detach();
  const rlimit no_core_dump{0, 0};
  setrlimit(RLIMIT_CORE, &no_core_dump);

  // Whatever a library prints goes to stderr, and cannot corrupt a reply.
  replies = fdopen(dup(STDOUT_FILENO), "wb");
  dup2(STDERR_FILENO, STDOUT_FILENO);
}

}  // namespace wire
