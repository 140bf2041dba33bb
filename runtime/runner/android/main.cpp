// Runs a program or a tokenizer on the ExecuTorch that an Android app ships, and answers as ../main.cpp does.
//
//   runner FILE THREADS KEY=VALUE...
//
//   library=PATH   one to load; may be repeated
//   method=NAME    one of the program's; may be repeated
//   ENTRY=SYMBOL   an entry point, as src/android/entry_points.rs found it
//   value_bytes=N  the size of an `EValue`
//   task=KIND      program, tokenizer, or gpu, which only looks for a Vulkan device
//
// No header of the library is at hand, so its types are declared here by their layout.

#include "linker.h"

namespace {

std::map<std::string, std::vector<std::string>> settings;

const std::string& setting(const std::string& key) {
  if (settings[key].empty()) wire::fail("no `" + key + "` was given", wire::kBadLibrary);
  return settings[key].back();
}

// An older version of an entry point takes only the first of these arguments.
template <typename Returned, typename... Arguments>
Returned call(const std::string& entry, Arguments... arguments) {
  return reinterpret_cast<Returned (*)(Arguments...)>(linker::find(setting(entry)))(arguments...);
}

// Android's `std::string`. A short one holds its text in place, after a byte of twice its length.
struct String {
  size_t capacity, size;
  const char* data;

  static String of(const std::string& text) { return {(text.size() + 16) | 1, text.size(), text.c_str()}; }

  std::string take() const {
    if (!(capacity & 1)) return {reinterpret_cast<const char*>(this) + 1, (capacity & 0xff) >> 1};
    const std::string text(data, size);
    std::free(const_cast<char*>(data));
    return text;
  }
};

template <typename T>
struct Vector {
  T *begin, *end, *limit;

  static Vector of(std::vector<T>& items) { return {items.data(), items.data() + items.size(), items.data() + items.size()}; }
};

template <typename T>
struct Result {
  union {
    T value;
    uint32_t error;
  };
  bool ok;
};

// A `unique_ptr` is returned through memory, as is any plain structure of this size.
struct Owner {
  void* object;
  void* unused[2];
};

struct TensorImpl {
  int32_t* sizes;
  uint8_t* order;
  int32_t* strides;
  void* data;
  int64_t rank, count, bound;
  int8_t type;
  char rest[199];
};

enum ValueTag : uint64_t { kTensor = 1, kString = 2, kInt = 4, kBool = 5 };

void check(uint32_t error, const std::string& action) {
  char code[16];
  std::snprintf(code, sizeof code, "0x%02x", error);
  if (error) wire::fail("cannot " + action + ": error " + code);
}

template <typename T>
T unwrap(const Result<T>& result, const std::string& action) {
  if (!result.ok) check(std::max(result.error, 1u), action);
  return result.value;
}

// A tensor over the bytes of a request.
struct Input {
  std::vector<int32_t> sizes, strides;
  std::vector<uint8_t> order;
  TensorImpl tensor{};

  void view(wire::Tensor& source) {
    sizes.assign(source.shape.begin(), source.shape.end());
    strides.assign(sizes.size(), 1);
    for (size_t i = 0; i < sizes.size(); i++) order.push_back(i);
    for (size_t i = sizes.size(); i-- > 1;) strides[i - 1] = strides[i] * sizes[i];
    constexpr int kDynamicBound = 1, kCpu = 0;
    call<void>("new_tensor", &tensor, source.type, sizes.size(), sizes.data(), source.bytes.data(), order.data(),
               strides.data(), kDynamicBound, int64_t{kCpu}, int64_t{0});
  }
};

// An `EValue` is `words` words long, and the last holds its tag.
void reply(const uint64_t* value, size_t words) {
  const uint32_t tag = value[words - 1];
  if (tag == kTensor) {
    const auto* tensor = reinterpret_cast<const TensorImpl*>(value[0]);
    const std::vector<int64_t> shape(tensor->sizes, tensor->sizes + tensor->rank);
    wire::reply_tensor(tensor->type, shape, tensor->data, call<size_t>("tensor_bytes", tensor));
  } else if (tag == kInt || tag == kBool) {
    wire::reply_int(tag == kInt ? value[0] : value[0] & 1);
  } else if (tag == kString) {
    const uint64_t* text = words == 2 ? reinterpret_cast<const uint64_t*>(value[0]) : value;
    wire::reply_string({reinterpret_cast<const char*>(text[0]), text[1]});
  } else {
    wire::fail("an output is not a tensor, an integer or a string");
  }
}

[[noreturn]] void serve_program(const std::string& file, int threads) {
  call<void>("runtime_init");
  call<bool>("set_threads", call<void*>("thread_pool"), threads);

  const auto started = wire::Clock::now();
  alignas(16) static char module[4096];
  const auto path = String::of(file);
  void* none[3] = {};
  constexpr int kMapped = 1, kMinimalChecks = 0;
  call<void>("new_module", module, &path, kMapped, &none[0], &none[1], &none[2], int64_t{false});
  check(call<uint32_t>("load", module, kMinimalChecks), "load the program");
  for (const auto& method : settings["method"]) {
    const auto name = String::of(method);
    Vector<char> no_kernels{};
    check(call<uint32_t>("load_method", module, &name, nullptr, nullptr, nullptr, &no_kernels), "load `" + method + "`");
  }
  wire::begin_reply(started, settings["method"].size());
  for (const auto& method : settings["method"]) wire::reply_string(method);

  const size_t words = std::stoul(setting("value_bytes")) / 8;
  for (;;) {
    auto request = wire::next_request();
    std::vector<Input> inputs(request.inputs.size());
    std::vector<uint64_t> values(inputs.size() * words);
    for (size_t i = 0; i < inputs.size(); i++) {
      inputs[i].view(request.inputs[i]);
      values[i * words] = reinterpret_cast<uint64_t>(&inputs[i].tensor);
      values[i * words + words - 1] = kTensor;
    }
    const auto name = String::of(request.method);
    const auto arguments = Vector<uint64_t>::of(values);
    const auto called = wire::Clock::now();
    const auto outputs =
        unwrap(call<Result<Vector<uint64_t>>>("execute", module, &name, &arguments), "run `" + request.method + "`");
    const size_t count = (outputs.end - outputs.begin) / words;
    wire::begin_reply(called, count);
    for (size_t i = 0; i < count; i++) reply(outputs.begin + i * words, words);
    std::free(outputs.begin);
  }
}

std::vector<uint64_t> integers(const wire::Tensor& tensor) {
  const auto* first = reinterpret_cast<const uint64_t*>(tensor.bytes.data());
  return {first, first + tensor.bytes.size() / sizeof *first};
}

// `tokenize(bytes, frame)` and `detokenize(tokens, show special ones)`, as the runner for llama.cpp has them.
[[noreturn]] void serve_tokenizer(const std::string& file) {
  call<void>("runtime_init");
  const auto started = wire::Clock::now();
  const auto path = String::of(file);
  void *no_tokens = nullptr, *no_pattern[4] = {};
  void* tokenizer = call<Owner>("new_tokenizer", &path, &no_tokens, no_pattern, size_t{0}, size_t{1}).object;
  // The library falls back on other kinds of tokenizer, and the app does not.
  if (!tokenizer || *static_cast<char**>(tokenizer) != static_cast<char*>(linker::find(setting("tokenizer_class"))) + 16) {
    wire::fail("cannot load the tokenizer");
  }
  wire::begin_reply(started, 2);
  wire::reply_string("tokenize");
  wire::reply_string("detokenize");

  for (;;) {
    const auto request = wire::next_request();
    auto items = integers(request.inputs.at(0));
    const int flag = integers(request.inputs.at(1)).at(0);
    const auto called = wire::Clock::now();
    if (request.method == "tokenize") {
      const std::string bytes(items.begin(), items.end());
      const auto text = String::of(bytes);
      const auto tokens = unwrap(call<Result<Vector<uint64_t>>>("encode", tokenizer, &text, flag, flag), "tokenize");
      wire::begin_reply(called, tokens.end - tokens.begin);
      std::for_each(tokens.begin, tokens.end, wire::reply_int);
      std::free(tokens.begin);
    } else {
      const auto tokens = Vector<uint64_t>::of(items);
      const auto text = unwrap(call<Result<String>>("decode", tokenizer, &tokens, !flag), "detokenize").take();
      wire::begin_reply(called, 1);
      wire::reply_string(text);
    }
  }
}

// Without a device the backend aborts, which would read as a fault of the program.
bool has_vulkan_device() {
  void* loader = dlopen("libvulkan.so.1", RTLD_NOW);
  if (!loader) return false;
  const auto create = reinterpret_cast<int32_t (*)(void*, void*, void**)>(dlsym(loader, "vkCreateInstance"));
  const auto list = reinterpret_cast<int32_t (*)(void*, uint32_t*, void*)>(dlsym(loader, "vkEnumeratePhysicalDevices"));
  uint64_t request[8] = {1};  // A `VkInstanceCreateInfo` that asks for nothing.
  void* instance = nullptr;
  uint32_t devices = 0;
  return create && list && create(request, nullptr, &instance) == 0 && list(instance, &devices, nullptr) == 0 && devices;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 3) wire::fail("usage: runner FILE THREADS KEY=VALUE...");
  wire::connect();
  for (int i = 3; i < argc; i++) {
    const std::string pair = argv[i];
    settings[pair.substr(0, pair.find('='))].push_back(pair.substr(pair.find('=') + 1));
  }
  if (setting("task") == "gpu") {
    if (!has_vulkan_device()) wire::fail("there is no Vulkan device", wire::kNoDevice);
    wire::begin_reply(wire::Clock::now(), 0);
    for (;;) wire::next_request();
  }
  linker::load(settings["library"]);
  if (setting("task") == "tokenizer") serve_tokenizer(argv[1]);
  serve_program(argv[1], std::atoi(argv[2]));
}
