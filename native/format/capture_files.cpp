#include "format/capture_files.h"

#include <unistd.h>

#include <algorithm>
#include <numeric>

#include "format/chunk.h"

namespace gpufl {
namespace {

constexpr uint64_t kept_for_last_notes = 4096;
// With eight parts, deleting the oldest one loses an eighth of what is kept.
constexpr uint64_t parts_in_limit = 8;
// The rows that name a hang are only copies, so all hangs together get a sixteenth of the limit.
constexpr uint64_t held_rows_in_limit = 16;

}  // namespace

CaptureFiles::CaptureFiles(const std::string& path, const Json& header, int64_t started_ns,
                           SizeLimit limit)
    : file_(path), started_ns_(started_ns), limit_(limit), unwritten_(file_preamble) {
  file_bytes_ = unwritten_.size();
  add(Table::header, header.str());
  flush();
}

// Returns the room for one more chunk's payload. With keep_last the main file, which is never
// deleted, may take only half of the limit, so that the parts have the other half.
uint64_t CaptureFiles::room() const {
  const uint64_t most = limit_.keep_last ? limit_.bytes / 2 : limit_.bytes;
  return most - std::min(most, file_bytes_ + sizeof(ChunkHead));
}

void CaptureFiles::add(Table table, std::string_view payload) {
  make_room(sizeof(ChunkHead) + payload.size());
  add_chunk(unwritten_, table, payload);
  file_bytes_ += sizeof(ChunkHead) + payload.size();
}

void CaptureFiles::add_definition(Table table, std::string_view payload) {
  full_ = full_ || payload.size() + kept_for_last_notes > room();
  if (!full_) add(table, payload);
}

void CaptureFiles::add_note(std::string_view text, bool last) {
  // However many last notes there are, a quarter of the reserve is left for the end chunk.
  const uint64_t kept = last ? kept_for_last_notes / 4 : kept_for_last_notes;
  const bool fits = text.size() + kept <= room();
  full_ = full_ || !fits;
  if (fits) add(Table::note, text);
}

void CaptureFiles::add_held(std::string_view payload) {
  const bool fits = !full_ && payload.size() + kept_for_last_notes <= room();
  if (!fits || held_bytes_ + payload.size() > limit_.bytes / held_rows_in_limit) return;
  held_bytes_ += payload.size();
  add(Table::held, payload);
}

size_t CaptureFiles::add_rows(RowSpan rows) {
  if (full_) return 0;
  if (limit_.keep_last) {
    add_to_parts(rows);
    return rows.count();
  }
  const Payload fitting = pack(rows, room() - std::min(room(), kept_for_last_notes));
  if (fitting.rows > 0) add(rows.table, fitting.bytes);
  flush();
  full_ = fitting.rows < rows.count();
  return fitting.rows;
}

void CaptureFiles::add_end() {
  if (limit_.keep_last) {
    add(Table::note,
        note_text("parts",
                  Json().number("count", parts_made_).number("records", part_rows_.total())));
  }
  add(Table::end, {});
}

void CaptureFiles::flush() {
  if (!unwritten_.empty()) file_.append(unwritten_);
  unwritten_.clear();
}

void CaptureFiles::add_to_parts(RowSpan rows) {
  flush();  // A string must reach the disk before the rows that use it.
  const uint64_t part_limit = limit_.bytes / parts_in_limit;
  if (!part_) start_part();
  while (rows.count() > 0) {
    const uint64_t used = part_sizes_.back() + sizeof(ChunkHead);
    const Payload fitting = pack(rows, part_limit - std::min(part_limit, used));
    if (fitting.rows > 0) {
      std::string chunk;
      add_chunk(chunk, rows.table, fitting.bytes);
      make_room(chunk.size());
      if (part_) part_->append(chunk);
      part_sizes_.back() += chunk.size();
      part_rows_.add(rows.table, fitting.rows);
    }
    rows = rows.after(fitting.rows);
    if (rows.count() > 0) start_part();
  }
}

void CaptureFiles::start_part() {
  std::string head(file_preamble);
  add_chunk(head, Table::note,
            note_text("part", Json()
                                  .text("file", std::to_string(started_ns_))
                                  .number("index", parts_made_)
                                  .number("records_before", part_rows_.total())
                                  .number("host_records_before", part_rows_.host)));
  make_room(head.size());
  part_.emplace(part_path(parts_made_)).append(head);
  ++parts_made_;
  part_sizes_.push_back(head.size());
}

void CaptureFiles::make_room(uint64_t bytes) {
  while (part_sizes_.size() > 1 && std::accumulate(part_sizes_.begin(), part_sizes_.end(),
                                                   file_bytes_ + bytes) > limit_.bytes) {
    unlink(part_path(parts_made_ - part_sizes_.size()).c_str());
    part_sizes_.pop_front();
  }
}

std::string CaptureFiles::part_path(uint64_t index) const {
  return file_.path() + "." + std::to_string(index);
}

}  // namespace gpufl
