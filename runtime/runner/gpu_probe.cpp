// A Vulkan layer that changes nothing, and notes on which GPU a device is created, and whether that gets any work.
//
// Backends choose their GPU by rules of their own, and most look Vulkan's functions up at run time. A layer is the one
// place that sees the choice however they were built. The few parts of Vulkan's ABI that it needs are declared here,
// so that it compiles without Vulkan's headers.

#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

using Handle = void*;
using Function = void (*)();
using Lookup = Function (*)(Handle, const char*);

constexpr int32_t kSuccess = 0, kInitializationFailed = -3;
constexpr int32_t kInstanceChain = 47, kDeviceChain = 48, kNextLayer = 0;
constexpr uint32_t kSoftware = 4;

// Every extensible structure starts like this.
struct Header {
  int32_t type;
  void* next;
};

struct Link {
  Link* next;
  Lookup instance_lookup;
  Lookup device_lookup;  // Only in a device's chain.
};

struct Chain {
  Header header;
  int32_t purpose;
  Link* link;
};

struct Negotiation {
  Header header;
  uint32_t version;
  Lookup instance_lookup, device_lookup, physical_device_lookup;
};

struct Properties {
  Header header{1000059001, nullptr};
  uint32_t api_version, driver_version, vendor_id, device_id, device_type;
  char name[256];
  uint64_t limits[128];  // More room than the rest takes.
};

struct Subgroups {
  Header header{1000094000, nullptr};
  uint32_t size, stages, operations, quads;
};

struct Driver {
  Header header{1000196000, nullptr};
  uint32_t id;
  char name[256], release[256];
  uint8_t conformance[4];
};

Handle instance;
Lookup next_for_instance, next_for_device;
char description[1024];
bool is_software;
Function next_dispatch;
std::atomic<uint64_t> dispatches;

// Takes our link off the loader's chain, as each layer must before it calls the next.
const Link* take_link(const Header* request, int32_t type) {
  for (auto* part = static_cast<Header*>(request->next); part; part = static_cast<Header*>(part->next)) {
    auto* chain = reinterpret_cast<Chain*>(part);
    if (part->type != type || chain->purpose != kNextLayer) continue;
    const Link* link = chain->link;
    chain->link = link->next;
    return link;
  }
  return nullptr;
}

void describe(Handle gpu) {
  const auto query = next_for_instance(instance, "vkGetPhysicalDeviceProperties2");
  if (!query) return;
  Properties properties{};
  Subgroups subgroups{};
  Driver driver{};
  properties.header.next = &subgroups;
  subgroups.header.next = &driver;
  reinterpret_cast<void (*)(Handle, Properties*)>(query)(gpu, &properties);
  is_software = properties.device_type == kSoftware;
  std::snprintf(description, sizeof description, "%u %u %u %u %u\n%s\n%s %s", properties.device_type,
                properties.vendor_id, properties.device_id, properties.driver_version, subgroups.size, properties.name,
                driver.name, driver.release);
}

int32_t create_instance(const Header* request, const void* allocator, Handle* created) {
  const Link* link = take_link(request, kInstanceChain);
  if (!link) return kInitializationFailed;
  next_for_instance = link->instance_lookup;
  const auto next = reinterpret_cast<decltype(&create_instance)>(next_for_instance(nullptr, "vkCreateInstance"));
  const int32_t result = next(request, allocator, created);
  if (result == kSuccess) instance = *created;
  return result;
}

int32_t create_device(Handle gpu, const Header* request, const void* allocator, Handle* created) {
  const Link* link = take_link(request, kDeviceChain);
  if (!link) return kInitializationFailed;
  next_for_device = link->device_lookup;
  const auto next = reinterpret_cast<decltype(&create_device)>(link->instance_lookup(instance, "vkCreateDevice"));
  const int32_t result = next(gpu, request, allocator, created);
  if (result != kSuccess) return result;
  describe(gpu);
  // For a backend that cannot be told to pass over software drivers. 69 is the runner's status for no device.
  if (is_software && std::getenv("MODELCUT_NO_SOFTWARE_GPU")) std::_Exit(69);
  return result;
}

void dispatch(Handle commands, uint32_t x, uint32_t y, uint32_t z) {
  dispatches++;
  reinterpret_cast<decltype(&dispatch)>(next_dispatch)(commands, x, y, z);
}

Function for_device(Handle device, const char* name) {
  if (!std::strcmp(name, "vkGetDeviceProcAddr")) return reinterpret_cast<Function>(for_device);
  const auto next = next_for_device(device, name);
  if (!next || std::strcmp(name, "vkCmdDispatch")) return next;
  next_dispatch = next;
  return reinterpret_cast<Function>(dispatch);
}

Function for_instance(Handle owner, const char* name) {
  if (!std::strcmp(name, "vkGetInstanceProcAddr")) return reinterpret_cast<Function>(for_instance);
  if (!std::strcmp(name, "vkGetDeviceProcAddr")) return reinterpret_cast<Function>(for_device);
  if (!std::strcmp(name, "vkCreateInstance")) return reinterpret_cast<Function>(create_instance);
  if (!std::strcmp(name, "vkCreateDevice")) return reinterpret_cast<Function>(create_device);
  return next_for_instance ? next_for_instance(owner, name) : nullptr;
}

}  // namespace

// The loader's way in.
extern "C" int32_t vkNegotiateLoaderLayerInterfaceVersion(void* offer) {
  auto& terms = *static_cast<Negotiation*>(offer);
  if (terms.version < 2) return kInitializationFailed;
  terms = {terms.header, 2, for_instance, for_device, nullptr};
  return kSuccess;
}

// The runner's. Empty until a device has been created; src/gpu.rs reads it.
extern "C" const char* probed_gpu() { return description; }
extern "C" uint64_t probed_dispatches() { return dispatches; }
