// Stands in for a Vulkan backend and for the Vulkan loader, on a machine that has neither.
//
// It runs `twin.pte` in place of a Vulkan file: the same model for XNNPACK, with its delegates addressed to this
// library, which passes them on. STAND_IN_FAULT makes it misbehave. The build defines OPERATORS, and FIXED or not.

#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <string_view>

#include <executorch/runtime/backend/interface.h>

// What an audit looks for.
extern const char* const names[] = {"VulkanBackend", "aten.view_copy.default", OPERATORS};

namespace vkcompute::api {
struct Context {
  void register_blit(), register_shader_dispatch(), register_barrier();
};
void Context::register_blit() {}
void Context::register_shader_dispatch() {}
#ifdef FIXED
void Context::register_barrier() {}
#endif
}  // namespace vkcompute::api

namespace {

using namespace executorch::runtime;

bool has_fault(std::string_view name) {
  const char* fault = std::getenv("STAND_IN_FAULT");
  return fault && name == fault;
}

struct Relay : BackendInterface {
  struct Streak {
    size_t hash, length;
  };
  mutable std::map<DelegateHandle*, Streak> streaks;

  bool is_available() const override { return true; }

  Result<DelegateHandle*> init(BackendInitContext& context, FreeableBuffer* blob, ArrayRef<CompileSpec> specs) const override {
    return get_backend_class("XnnpackBackend")->init(context, blob, specs);
  }

  Error execute(BackendExecutionContext& context, DelegateHandle* handle, Span<EValue*> values) const override {
    if (has_fault("stalls")) sleep(60);
    // Only an image's patches have rows of 192 values.
    for (const EValue* value : values) {
      if (!value->isTensor() || value->toTensor().sizes().back() != 192) continue;
      if (has_fault("stalls-on-images")) sleep(60);
      if (has_fault("garbles-images")) std::memset(value->toTensor().mutable_data_ptr(), 0, value->toTensor().nbytes());
    }
    std::string bytes;
    for (const EValue* value : values) {
      if (value->isTensor()) bytes.append(value->toTensor().const_data_ptr<char>(), value->toTensor().nbytes());
    }
    Streak& streak = streaks[handle];
    const size_t hash = std::hash<std::string>()(bytes);
    streak = {hash, hash == streak.hash ? streak.length + 1 : 1};

    const Error error = get_backend_class("XnnpackBackend")->execute(context, handle, values);
    if (has_fault("wrong-on-the-30th-repeat") && streak.length == 30) {
      const auto& output = values[values.size() - 1]->toTensor();
      std::memset(output.mutable_data_ptr(), 0, output.nbytes());
    }
    return error;
  }
} relay;

// The loader's side of the layer interface, with two devices beneath it.

using Lookup = void* (*)(void*, const char*);

struct Header {
  int32_t type;
  void* next;
};

struct Device {
  uint32_t numbers[5];  // API version, driver version, vendor, device and type.
  char name[256];
} devices[] = {{{0, 1, 1, 1, 1}, "The first GPU"}, {{0, 77, 0x13b5, 9, 2}, "Stand-in G1"}};

void get_properties(const Device* device, Header* query) {
  std::memcpy(query + 1, device, sizeof *device);
  for (auto* part = static_cast<Header*>(query->next); part; part = static_cast<Header*>(part->next)) {
    char* body = reinterpret_cast<char*>(part + 1);
    if (part->type == 1000094000) *reinterpret_cast<uint32_t*>(body) = 16;
    if (part->type == 1000196000) std::strcpy(body + 4, "standin"), std::strcpy(body + 260, "1.2");
  }
}

int32_t succeed() { return 0; }

void* driver(void*, const char* name) {
  const bool is_query = !std::strcmp(name, "vkGetPhysicalDeviceProperties2");
  return is_query ? reinterpret_cast<void*>(get_properties) : reinterpret_cast<void*>(succeed);
}

void create_the_second_device() {
  const std::string path = std::string(std::getenv("VK_LAYER_PATH")) + "/libgpu_probe" SUFFIX;
  void* negotiate = dlsym(dlopen(path.c_str(), RTLD_NOW), "vkNegotiateLoaderLayerInterfaceVersion");
  struct {
    Header header;
    uint32_t version;
    Lookup lookups[3];
  } layer{{1, nullptr}, 2, {}};
  reinterpret_cast<int32_t (*)(void*)>(negotiate)(&layer);

  struct {
    void* next;
    Lookup lookups[2];
  } link{nullptr, {driver, driver}};
  struct {
    Header header;
    int32_t purpose;
    void* link;
  } for_instance{{47, nullptr}, 0, &link}, for_device{{48, nullptr}, 0, &link};
  Header instance_request{1, &for_instance}, device_request{3, &for_device};
  void *instance = nullptr, *device = nullptr;
  using Create = int32_t (*)(void*, void*, void*);
  using CreateOn = int32_t (*)(void*, void*, void*, void*);
  reinterpret_cast<Create>(layer.lookups[0](nullptr, "vkCreateInstance"))(&instance_request, nullptr, &instance);
  reinterpret_cast<CreateOn>(layer.lookups[0](instance, "vkCreateDevice"))(&devices[1], &device_request, nullptr, &device);
}

__attribute__((constructor)) void start(int, char** argv) {
  if (!std::strstr(argv[1], "_vulkan_")) return;
  static char twin[] = "twin.pte";
  argv[1] = twin;
  if (register_backend({"StandInBackend", &relay}) != Error::Ok) std::abort();
  if (!has_fault("bypasses-the-loader")) create_the_second_device();
}

}  // namespace

#ifdef UNLOADABLE
extern "C" int from_a_library_that_is_not_installed;
int* needed = &from_a_library_that_is_not_installed;
#endif
