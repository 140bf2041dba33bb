// Loads one ExecuTorch program and runs its methods on request.
//
//   runner MODEL THREADS [BACKEND_LIBRARY]...
//
// The first reply lists the methods. After that, each request names a method and its input tensors, and the reply
// holds its outputs. Any error ends the process with a line on stderr, and with status 1 unless a backend library is
// at fault.

#include <dlfcn.h>

#include <executorch/extension/module/module.h>
#include <executorch/extension/tensor/tensor.h>

#include "wire.h"

// The SDK exports these two functions, but does not ship their header.
namespace executorch::extension::threadpool {
class ThreadPool {
 public:
  bool _unsafe_reset_threadpool(uint32_t threads);
};
ThreadPool* get_threadpool();
}  // namespace executorch::extension::threadpool

namespace {

namespace aten = executorch::aten;
namespace extension = executorch::extension;
namespace runtime = executorch::runtime;

void check(runtime::Error error, const std::string& action) {
  if (error != runtime::Error::Ok) wire::fail("cannot " + action + ": " + runtime::to_string(error));
}

void reply(const runtime::EValue& value) {
  if (value.isTensor()) {
    const auto& tensor = value.toTensor();
    const std::vector<int64_t> shape(tensor.sizes().begin(), tensor.sizes().end());
    wire::reply_tensor(static_cast<int64_t>(tensor.scalar_type()), shape, tensor.const_data_ptr(), tensor.nbytes());
  } else if (value.isInt() || value.isBool()) {
    wire::reply_int(value.isInt() ? value.toInt() : value.toBool());
  } else if (value.isString()) {
    wire::reply_string({value.toString().data(), value.toString().size()});
  } else {
    wire::fail("an output is not a tensor, an integer or a string");
  }
}

// Apps load every method at once, so one that cannot load fails the whole program here too.
void load(extension::Module& module) {
  const auto started = wire::Clock::now();
  check(module.load(runtime::Program::Verification::InternalConsistency), "load the program");
  const auto names = module.method_names();
  check(names.error(), "list the methods");
  for (const auto& name : *names) check(module.load_method(name), "load `" + name + "`");
  wire::begin_reply(started, names->size());
  for (const auto& name : *names) wire::reply_string(name);
}

void serve(extension::Module& module, wire::Request request) {
  std::vector<extension::TensorPtr> tensors;
  std::vector<runtime::EValue> inputs;
  for (auto& input : request.inputs) {
    std::vector<aten::SizesType> shape(input.shape.begin(), input.shape.end());
    const auto type = static_cast<aten::ScalarType>(input.type);
    tensors.push_back(extension::make_tensor_ptr(std::move(shape), std::move(input.bytes), type));
    inputs.emplace_back(*tensors.back());
  }

  const auto started = wire::Clock::now();
  const auto outputs = module.execute(request.method, inputs);
  if (!outputs.ok()) check(outputs.error(), "run `" + request.method + "`");
  wire::begin_reply(started, outputs->size());
  for (const auto& output : *outputs) reply(output);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 3) wire::fail("usage: runner MODEL THREADS [BACKEND_LIBRARY]...");
  wire::connect();

  // A backend registers itself when its library is loaded.
  for (int i = 3; i < argc; i++) {
    if (!dlopen(argv[i], RTLD_NOW | RTLD_GLOBAL)) wire::fail(dlerror(), wire::kBadLibrary);
  }
  extension::threadpool::get_threadpool()->_unsafe_reset_threadpool(std::atoi(argv[2]));

  extension::Module module(argv[1], extension::Module::LoadMode::File);
  load(module);
  for (;;) serve(module, wire::next_request());
}
