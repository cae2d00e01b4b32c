// The simulated machine: devices, contexts, memory and stream clocks.
#pragma once
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <sstream>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace sim {

constexpr size_t MiB = 1 << 20;
constexpr size_t kContextBytes = 400 * MiB;
constexpr double kClockHz = 1.41e9;

// A test can move the simulated time on, and stop it (see cudasim_set_clock).
inline std::atomic<double> skipped_seconds = 0, stopped_at = 0;
inline double now() {
  auto real = std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch());
  return (stopped_at ? stopped_at.load() : real.count()) + skipped_seconds;
}

inline long setting(const char* name, long fallback) {
  const char* text = getenv(name);
  return text && *text ? atol(text) : fallback;
}

inline bool is_set_to(const char* name, const char* value) {
  const char* text = getenv(name);
  return text && !strcmp(text, value);
}
// Whether this machine is to differ from what gpudash assumes of a driver, in the named way.
inline bool breaks(const char* rule) { return is_set_to("CUDASIM_BREAK", rule); }

struct Device {
  int physical = 0;
  int slice = 0;               // counts from 1 in a MIG slice
  std::vector<Device> slices;  // not empty in MIG mode
  std::string name = "Simulated GPU";
  size_t total = 0, used = 0, others = 0;    // `used` includes `others`, another process's share
  size_t unowned = 0;                        // also in `used`, and in no process's share
  size_t allocated = 0, peak_allocated = 0;  // by cudaMalloc and cudaMallocAsync
  bool has_context = false;
  double busy_until = 0, busy_seconds = 0;  // union over the device's streams

  std::string uuid() const {
    char text[48];
    snprintf(text, sizeof text, "%s-%02x%02x%02x51-5151-5151-5151-515151515151", slice ? "MIG" : "GPU",
             physical, physical, 0x51 + slice);
    return text;
  }
  std::string bus_id() const {
    char text[24];
    snprintf(text, sizeof text, "00000000:%02X:00.0", 16 + physical);
    return text;
  }
};

struct Machine {
  std::recursive_mutex lock;
  std::vector<Device> devices;           // NVML's order
  std::vector<Device*> visible;          // CUDA's order, once it has started
  bool started = false, forked = false;  // `forked`: CUDA was started by a parent process
  std::map<std::string, long> calls;

  Machine() : devices(setting("CUDASIM_DEVICES", 2)) {
    for (size_t i = 0; i < devices.size(); ++i) {
      devices[i].physical = i;
      devices[i].total = setting("CUDASIM_MEMORY_MIB", 8192) * MiB;
      devices[i].others = std::min(devices[i].total, setting("CUDASIM_OTHERS_MIB", 0) * MiB);
      devices[i].unowned =
          std::min(devices[i].total - devices[i].others, setting("CUDASIM_UNOWNED_MIB", 0) * MiB);
      devices[i].used = devices[i].others + devices[i].unowned;
    }
    if (size_t fastest = setting("CUDASIM_FASTEST", -1); fastest < devices.size())
      devices[fastest].name = "Faster Simulated GPU";
    if (int count = setting("CUDASIM_MIG", 0); count && !devices.empty()) {
      Device slice = devices.back();
      slice.name += " MIG", slice.total /= count, slice.used = slice.others = slice.unowned = 0;
      while (++slice.slice <= count) devices.back().slices.push_back(slice);
    }
  }

  std::vector<Device*> cuda_order() {
    std::vector<Device*> order;
    for (auto& device : devices) order.push_back(&device);
    const char* rule = getenv("CUDA_DEVICE_ORDER");
    if (!rule || strcmp(rule, "PCI_BUS_ID"))
      std::stable_partition(order.begin(), order.end(), [](Device* d) { return d->name[0] == 'F'; });
    return order;
  }

  Device* named(const std::string& entry) {
    auto order = cuda_order();
    auto abbreviates = [&](Device& d) { return entry.size() > 4 && d.uuid().rfind(entry, 0) == 0; };
    for (size_t i = 0; i < order.size(); ++i) {
      if (entry == std::to_string(i) || abbreviates(*order[i])) return order[i];
      for (auto& slice : order[i]->slices)
        if (abbreviates(slice)) return &slice;
    }
    return nullptr;
  }

  // CUDA starts at its first use, and only then reads CUDA_VISIBLE_DEVICES.
  void start() {
    if (std::exchange(started, true)) return;
    if (const char* mask = getenv("CUDA_VISIBLE_DEVICES")) {
      std::stringstream entries(mask);
      for (std::string entry; getline(entries, entry, ',');) {
        entry.erase(0, entry.find_first_not_of(' '));
        Device* device = named(entry);
        if (!device) break;  // CUDA stops at the first entry it cannot use
        if (std::count(visible.begin(), visible.end(), device)) return visible.clear();
        visible.push_back(device);
      }
    } else {
      visible = cuda_order();
    }
    // A process that can see a MIG slice gets the first one and nothing else.
    for (Device* device : visible)
      if (device->slice || !device->slices.empty())
        return void(visible = {device->slice ? device : &device->slices[0]});
  }
};

// Made at its first use, so that a process forked after `import torch` can still set the variables.
// Never destroyed: torch still calls in from its own static destructors.
inline Machine& machine() {
  static Machine* instance = [] {
    // A child must not inherit the lock from a thread that it does not have.
    pthread_atfork([] { machine().lock.lock(); }, [] { machine().lock.unlock(); },
                   [] {
                     new (&machine().lock) std::recursive_mutex;
                     machine().forked = machine().started;
                   });
    return new Machine;
  }();
  return *instance;
}

}  // namespace sim

#define EXPORT extern "C" __attribute__((visibility("default")))
// Opens every entry point: takes the machine's lock and counts the call.
#define ENTER                                          \
  std::unique_lock guard(sim::machine().lock);         \
  static long& count = sim::machine().calls[__func__]; \
  ++count
