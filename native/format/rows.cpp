#include "format/rows.h"

#include <cstddef>
#include <type_traits>

namespace gpufl {
namespace {

template <class T>
Json field(const char* name, size_t offset) {
  const std::string type = std::is_same_v<T, StringId> ? "str" : "u" + std::to_string(sizeof(T));
  return Json().text("name", name).text("type", type).number("offset", offset);
}

#define FIELD(name) field<decltype(Row::name)>(#name, offsetof(Row, name))
#define OPTIONAL_FIELD(name) FIELD(name).flag("zero_is_null", true)

#define PACKED(name) \
  PackedColumn { #name, offsetof(Row, name), sizeof(Row::name) }
#define PACKED_TIMES \
  PACKED(start_ns), PackedColumn { "end_ns", offsetof(Row, end_ns), sizeof(Row::end_ns), true }

std::vector<Json> describe_packing(Table table) {
  const auto& columns = packed_columns(table);
  std::vector<Json> described;
  for (const auto& column : columns) {
    described.push_back(Json().text("name", column.name));
    if (column.from_first) described.back().text("minus", columns.front().name);
  }
  return described;
}

template <class Row>
Json table(const std::vector<Json>& fields) {
  static_assert(std::has_unique_object_representations_v<Row>, "padding would reach the disk");
  return Json()
      .number("id", static_cast<uint32_t>(Row::table))
      .number("row_bytes", sizeof(Row))
      .list("fields", fields)
      .list("packed", describe_packing(Row::table));
}

template <class WorkRow>
Json work_table(std::vector<Json> fields) {
  static_assert(offsetof(WorkRow, work) == 0);
  using Row = WorkFields;
  fields.insert(fields.end(), {OPTIONAL_FIELD(start_ns), OPTIONAL_FIELD(end_ns), FIELD(context),
                               FIELD(stream), FIELD(correlation_id), OPTIONAL_FIELD(graph_id),
                               OPTIONAL_FIELD(graph_node_id), OPTIONAL_FIELD(call_site)});
  return table<WorkRow>(fields);
}

}  // namespace

// The lists are never destroyed, since rows are still written while the process exits.
const std::vector<PackedColumn>& packed_columns(Table table) {
  using Columns = std::vector<PackedColumn>;
  if (table == Table::kernels || table == Table::memcpys || table == Table::memsets) {
    using Row = WorkFields;
    static const auto* work =
        new Columns{PACKED_TIMES, PACKED(correlation_id), PACKED(graph_node_id), PACKED(call_site)};
    return *work;
  }
  if (table == Table::host_calls) {
    using Row = HostCallRow;
    static const auto* calls = new Columns{PACKED_TIMES, PACKED(correlation_id)};
    return *calls;
  }
  if (table == Table::host_samples) {
    using Row = HostSampleRow;
    static const auto* samples = new Columns{PACKED_TIMES, PACKED(call_site)};
    return *samples;
  }
  if (table == Table::pauses) {
    using Row = PauseRow;
    static const auto* pauses = new Columns{PACKED_TIMES, PACKED(correlation_id)};
    return *pauses;
  }
  if (table == Table::collectives) {
    using Row = CollectiveRow;
    static const auto* collectives = new Columns{PACKED_TIMES, PACKED(group_id), PACKED(sequence),
                                                 PACKED(bytes), PACKED(call_site)};
    return *collectives;
  }
  if (table == Table::ranges) {
    using Row = RangeRow;
    static const auto* ranges = new Columns{PACKED_TIMES, PACKED(range_id), PACKED(parent_id)};
    return *ranges;
  }
  if (table == Table::pc_samples) {
    using Row = PcSampleRow;
    static const auto* samples =
        new Columns{PACKED(pc_offset), PACKED(samples), PACKED(not_issued_samples)};
    return *samples;
  }
  if (table == Table::sass_counts) {
    using Row = SassCountRow;
    static const auto* counts = new Columns{PACKED(pc_offset), PACKED(value)};
    return *counts;
  }
  if (table == Table::marks) {
    using Row = MarkRow;
    static const auto* marks = new Columns{PACKED_TIMES, PACKED(mark_id), PACKED(parent_id)};
    return *marks;
  }
  if (table == Table::payloads) {
    using Row = PayloadRow;
    static const auto* payloads = new Columns{PACKED_TIMES, PACKED(event_id), PACKED(bits)};
    return *payloads;
  }
  if (table == Table::allocations) {
    using Row = AllocationRow;
    static const auto* blocks =
        new Columns{PACKED_TIMES, PACKED(address), PACKED(bytes), PACKED(call_site)};
    return *blocks;
  }
  if (table == Table::memory_levels) {
    using Row = MemoryLevelRow;
    static const auto* levels = new Columns{PACKED_TIMES, PACKED(peak_bytes),
                                            PACKED(allocated_bytes), PACKED(reserved_bytes)};
    return *levels;
  }
  static const auto* none = new Columns;
  return *none;
}

Json describe_tables() {
  Json tables;
  {
    using Row = KernelRow;  // The replay of a whole graph has no shape.
    tables.object(
        "kernels",
        work_table<Row>(
            {FIELD(symbol), FIELD(device), OPTIONAL_FIELD(grid_x), OPTIONAL_FIELD(grid_y),
             OPTIONAL_FIELD(grid_z), OPTIONAL_FIELD(block_x), OPTIONAL_FIELD(block_y),
             OPTIONAL_FIELD(block_z), OPTIONAL_FIELD(registers), FIELD(static_shared_bytes),
             FIELD(dynamic_shared_bytes), FIELD(local_bytes_per_thread), OPTIONAL_FIELD(cluster_x),
             OPTIONAL_FIELD(cluster_y), OPTIONAL_FIELD(cluster_z), OPTIONAL_FIELD(code_id),
             field<uint32_t>("measured", offsetof(Row, work.measured))}));
  }
  {
    using Row = MemcpyRow;
    tables.object("memcpys",
                  work_table<Row>({FIELD(kind), FIELD(bytes), FIELD(copies), FIELD(source_memory),
                                   FIELD(destination_memory), FIELD(device)}));
  }
  {
    using Row = MemsetRow;
    tables.object("memsets", work_table<Row>({FIELD(bytes), FIELD(value), FIELD(device)}));
  }
  {
    using Row = HostCallRow;
    tables.object("host_calls",
                  table<Row>({FIELD(name), OPTIONAL_FIELD(start_ns), OPTIONAL_FIELD(end_ns),
                              FIELD(correlation_id), FIELD(thread), OPTIONAL_FIELD(call_site)}));
  }
  {
    using Row = HostSampleRow;
    tables.object("host_samples",
                  table<Row>({FIELD(start_ns), FIELD(end_ns), OPTIONAL_FIELD(call_site),
                              FIELD(thread), FIELD(state)}));
  }
  {
    using Row = FrameRow;
    tables.object("frames", table<Row>({FIELD(frame_id), OPTIONAL_FIELD(parent_id), FIELD(kind),
                                        FIELD(name), FIELD(file), FIELD(detail),
                                        OPTIONAL_FIELD(line), FIELD(begins_call)}));
  }
  {
    using Row = RangeRow;
    tables.object("ranges", table<Row>({FIELD(name), FIELD(domain), FIELD(start_ns), FIELD(end_ns),
                                        FIELD(thread), FIELD(range_id), OPTIONAL_FIELD(parent_id),
                                        FIELD(all_threads), FIELD(cut), OPTIONAL_FIELD(flops),
                                        OPTIONAL_FIELD(bytes), FIELD(dtype)}));
  }
  {
    using Row = MarkRow;
    tables.object("marks", table<Row>({FIELD(name), FIELD(domain), FIELD(start_ns), FIELD(end_ns),
                                       FIELD(thread), FIELD(mark_id), OPTIONAL_FIELD(parent_id)}));
  }
  {
    using Row = PayloadRow;
    tables.object("payloads", table<Row>({FIELD(event_id), FIELD(start_ns), FIELD(end_ns),
                                          FIELD(key), FIELD(type), FIELD(bits), FIELD(text)}));
  }
  {
    using Row = CollectiveRow;
    tables.object("collectives",
                  table<Row>({FIELD(operation), FIELD(communicator), FIELD(start_ns), FIELD(end_ns),
                              FIELD(group_id), FIELD(sequence), FIELD(bytes), FIELD(peer),
                              FIELD(thread), OPTIONAL_FIELD(call_site)}));
  }
  {
    using Row = PcSampleRow;
    tables.object("pc_samples",
                  table<Row>({FIELD(symbol), FIELD(cubin_crc), FIELD(pc_offset), FIELD(stall),
                              FIELD(samples), FIELD(not_issued_samples), OPTIONAL_FIELD(code_id),
                              FIELD(device), FIELD(context)}));
  }
  {
    using Row = PcTotalsRow;
    tables.object("pc_totals",
                  table<Row>({FIELD(total_samples), FIELD(dropped_samples), FIELD(non_user_samples),
                              FIELD(device), FIELD(context)}));
  }
  {
    using Row = SassCountRow;
    tables.object("sass_counts", table<Row>({FIELD(symbol), FIELD(cubin_crc), FIELD(pc_offset),
                                             FIELD(metric), FIELD(value), FIELD(device),
                                             FIELD(context), OPTIONAL_FIELD(code_id)}));
  }
  {
    using Row = SassLaunchRow;
    tables.object("sass_launches",
                  table<Row>({FIELD(symbol), FIELD(in_graph), FIELD(trial), FIELD(launches),
                              FIELD(instrumented_launches), FIELD(instrumented_warps),
                              OPTIONAL_FIELD(code_id)}));
  }
  {
    using Row = MeasurementRow;
    tables.object("measurements",
                  table<Row>({FIELD(measurement_id), FIELD(configuration_id), FIELD(correlation_id),
                              OPTIONAL_FIELD(graph_node_id), FIELD(cold), FIELD(passes)}));
  }
  {
    using Row = CounterRow;
    tables.object("counters", table<Row>({FIELD(measurement_id), FIELD(metric), FIELD(bits)}));
  }
  {
    using Row = UnmeasuredRow;
    tables.object("unmeasured", table<Row>({FIELD(symbol), FIELD(reason), FIELD(launches)}));
  }
  {
    using Row = PauseRow;
    tables.object("pauses", table<Row>({FIELD(start_ns), FIELD(end_ns), FIELD(thread),
                                        FIELD(correlation_id)}));
  }
  {
    using Row = AllocationRow;
    tables.object("allocations",
                  table<Row>({FIELD(start_ns), FIELD(end_ns), FIELD(address), FIELD(bytes),
                              OPTIONAL_FIELD(call_site), FIELD(device), FIELD(allocator),
                              FIELD(kind), FIELD(use), FIELD(state)}));
  }
  {
    using Row = MemoryLevelRow;
    tables.object("memory_levels", table<Row>({FIELD(start_ns), FIELD(end_ns), FIELD(peak_bytes),
                                               FIELD(allocated_bytes), FIELD(reserved_bytes),
                                               FIELD(allocator), FIELD(device)}));
  }
  {
    using Row = LiveMemoryRow;
    tables.object("live_memory",
                  table<Row>({FIELD(snapshot_id), OPTIONAL_FIELD(call_site), FIELD(kind),
                              FIELD(use), FIELD(bytes), FIELD(blocks)}));
  }
  return tables;
}

}  // namespace gpufl
