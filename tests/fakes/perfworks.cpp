// libnvperf_host.so. Like the real one, it writes to 100 MiB of static tables when it is loaded,
// and leaves most of their pages all zeros.
//   FAKE_REAL_SIZES=1  does so. Otherwise it spares the tests that time.
#include <cstddef>
#include <cstdlib>

namespace {

// The stride is no multiple of a page, so that the values fall on many places of one.
constexpr size_t value_stride = 7 * 4096 + 4095, table_bytes = size_t{100} << 20;
volatile char tables[table_bytes];

const bool is_filled = [] {
  if (!getenv("FAKE_REAL_SIZES")) return false;
  for (size_t at = 0; at < table_bytes; at += 4096) tables[at] = 0;
  for (size_t at = 0; at < table_bytes; at += value_stride) tables[at] = 1;
  return true;
}();

}  // namespace

// Returns whether the tables are intact.
extern "C" bool fake_perfworks() {
  for (size_t at = 0; is_filled && at < table_bytes; at += value_stride) {
    if (tables[at] != 1) return false;
  }
  return true;
}
