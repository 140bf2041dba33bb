// Loads one ExecuTorch program and runs its methods on request.
//
//   runner MODEL THREADS [BACKEND_LIBRARY]...
//
// The first reply lists the methods. After that, each request names a method and its input tensors, and the reply
// holds its outputs; a request that names none asks which GPU is in use. src/driver/wire.rs describes the bytes.
// Any error ends the process with a line on stderr, and with status 1 unless a backend library is at fault.

#include <dlfcn.h>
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

#include <executorch/extension/module/module.h>
#include <executorch/extension/tensor/tensor.h>

// The SDK exports these two functions, but does not ship their header.
namespace executorch::extension::threadpool {
class ThreadPool {
 public:
  bool _unsafe_reset_threadpool(uint32_t threads);
};
ThreadPool* get_threadpool();
}  // namespace executorch::extension::threadpool

// From gpu_probe.cpp.
extern "C" const char* probed_gpu();

namespace {

namespace aten = executorch::aten;
namespace extension = executorch::extension;
namespace runtime = executorch::runtime;
using Clock = std::chrono::steady_clock;

enum Tag : int64_t { kTensor, kInt, kString };

constexpr int kRefused = 1, kBadLibrary = 78;

FILE* replies;

[[noreturn]] void fail(const std::string& message, int status = kRefused) {
  std::fprintf(stderr, "%s\n", message.c_str());
  std::_Exit(status);
}

void check(runtime::Error error, const std::string& action) {
  if (error != runtime::Error::Ok) fail("cannot " + action + ": " + runtime::to_string(error));
}

// The end of the requests is the signal to stop.
void read_exactly(void* data, size_t size) {
  if (size > 0 && std::fread(data, size, 1, stdin) != 1) std::_Exit(0);
}

int64_t read_int() {
  int64_t value;
  read_exactly(&value, sizeof value);
  return value;
}

template <typename Bytes>
Bytes read_bytes() {
  Bytes bytes(read_int(), 0);
  read_exactly(bytes.data(), bytes.size());
  return bytes;
}

extension::TensorPtr read_tensor() {
  const auto type = static_cast<aten::ScalarType>(read_int());
  std::vector<aten::SizesType> shape(read_int());
  for (auto& size : shape) size = static_cast<aten::SizesType>(read_int());
  return extension::make_tensor_ptr(std::move(shape), read_bytes<std::vector<uint8_t>>(), type);
}

void write_int(int64_t value) { std::fwrite(&value, sizeof value, 1, replies); }

void write_bytes(const void* data, size_t size) {
  write_int(size);
  std::fwrite(data, 1, size, replies);
}

void write_string(const char* data, size_t size) {
  write_int(kString);
  write_bytes(data, size);
}

void write_value(const runtime::EValue& value) {
  if (value.isTensor()) {
    const auto& tensor = value.toTensor();
    write_int(kTensor);
    write_int(static_cast<int64_t>(tensor.scalar_type()));
    write_int(tensor.dim());
    for (const auto size : tensor.sizes()) write_int(size);
    write_bytes(tensor.const_data_ptr(), tensor.nbytes());
  } else if (value.isInt() || value.isBool()) {
    write_int(kInt);
    write_int(value.isInt() ? value.toInt() : value.toBool());
  } else if (value.isString()) {
    write_string(value.toString().data(), value.toString().size());
  } else {
    fail("an output is not a tensor, an integer or a string");
  }
}

void begin_reply(Clock::time_point started, size_t values) {
  write_int(std::chrono::duration_cast<std::chrono::nanoseconds>(Clock::now() - started).count());
  write_int(values);
}

// A driver that is killed cannot stop a call that hangs, so the runner watches for that itself.
void exit_with(pid_t parent) {
  while (getppid() == parent) std::this_thread::sleep_for(std::chrono::milliseconds(200));
  std::_Exit(1);
}

// Apps load every method at once, so one that cannot load fails the whole program here too.
void load(extension::Module& module) {
  const auto started = Clock::now();
  check(module.load(runtime::Program::Verification::InternalConsistency), "load the program");
  const auto names = module.method_names();
  check(names.error(), "list the methods");
  for (const auto& name : *names) check(module.load_method(name), "load `" + name + "`");
  begin_reply(started, names->size());
  for (const auto& name : *names) write_string(name.data(), name.size());
  std::fflush(replies);
}

void serve(extension::Module& module) {
  const auto method = read_bytes<std::string>();
  std::vector<extension::TensorPtr> tensors(read_int());
  std::vector<runtime::EValue> inputs;
  for (auto& tensor : tensors) inputs.emplace_back(*(tensor = read_tensor()));

  const auto started = Clock::now();
  if (method.empty()) {
    begin_reply(started, 1);
    write_string(probed_gpu(), std::strlen(probed_gpu()));
  } else {
    const auto outputs = module.execute(method, inputs);
    if (!outputs.ok()) check(outputs.error(), "run `" + method + "`");
    begin_reply(started, outputs->size());
    for (const auto& output : *outputs) write_value(output);
  }
  std::fflush(replies);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 3) fail("usage: runner MODEL THREADS [BACKEND_LIBRARY]...");
  std::thread(exit_with, getppid()).detach();
  const rlimit no_core_dump{0, 0};
  setrlimit(RLIMIT_CORE, &no_core_dump);

  // Whatever a library prints goes to stderr, and cannot corrupt a reply.
  replies = fdopen(dup(STDOUT_FILENO), "wb");
  dup2(STDERR_FILENO, STDOUT_FILENO);

  // A backend registers itself when its library is loaded.
  for (int i = 3; i < argc; i++) {
    if (!dlopen(argv[i], RTLD_NOW | RTLD_GLOBAL)) fail(dlerror(), kBadLibrary);
  }
  extension::threadpool::get_threadpool()->_unsafe_reset_threadpool(std::atoi(argv[2]));

  extension::Module module(argv[1], extension::Module::LoadMode::File);
  load(module);
  for (;;) serve(module);
}
