// For tests: what the code under test did to the machine.
#include "runtime.h"

using namespace sim;

EXPORT long cudasim_calls(const char* name) {
  ENTER;
  return machine().calls[name];
}
EXPORT int cudasim_started() {
  ENTER;
  return machine().started;
}
EXPORT int cudasim_has_context(int index) {
  ENTER;
  return machine().started && exists(index) && visible()[index]->has_context;
}
EXPORT void cudasim_set_clock(double skipped, double stopped) { skipped_seconds = skipped, stopped_at = stopped; }
