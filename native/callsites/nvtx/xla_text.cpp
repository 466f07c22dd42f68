#include "callsites/nvtx/xla_text.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <utility>

namespace gpufl::xla {
namespace {

constexpr size_t npos = std::string_view::npos;
constexpr size_t max_depth = 1024;

bool skip(std::string_view& text, std::string_view start) {
  if (text.substr(0, start.size()) != start) return false;
  text.remove_prefix(start.size());
  return true;
}

bool skip_number(std::string_view& text, uint32_t& number) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc()) return false;
  text.remove_prefix(static_cast<size_t>(end - text.data()));
  return true;
}

std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return line;
}

// XLA escapes the angle brackets of `<module>` for Nsight Systems, which shows HTML.
std::string without_html(std::string_view text) {
  std::string plain;
  while (!text.empty()) {
    if (skip(text, "&lt;")) {
      plain += '<';
    } else if (skip(text, "&gt;")) {
      plain += '>';
    } else {
      plain += text.front();
      text.remove_prefix(1);
    }
  }
  return plain;
}

// Reads a string in C's syntax, up to and with its closing quote.
std::string take_quoted(std::string_view& text) {
  std::string plain;
  while (!text.empty() && !skip(text, "\"")) {
    const bool is_escaped = text.size() > 3 && skip(text, "\\");
    uint8_t byte = 0;
    const char* digits = &text.front();
    if (is_escaped && std::from_chars(digits, digits + 3, byte, 8).ptr == digits + 3) {
      plain += static_cast<char>(byte);
      text.remove_prefix(3);
    } else {
      plain += is_escaped && text.front() == 'n' ? '\n' : text.front();
      text.remove_prefix(1);
    }
  }
  return plain;
}

struct Line {
  Location location;
  std::string op_name;  // Only its last parts, and only on the innermost frame of a stack.
};

// A line is "FILE:LINE:COLUMN[FUNCTION] OP_NAME", where the column and the operation may be
// missing. The file's name may hold colons too.
std::optional<Line> parse_line(std::string_view text) {
  for (size_t colon = text.find(':'); colon != npos; colon = text.find(':', colon + 1)) {
    Line line;
    std::string_view rest = text.substr(colon + 1);
    if (!skip_number(rest, line.location.line)) continue;
    if (skip(rest, ":") && !skip_number(rest, line.location.column)) continue;
    const size_t end = skip(rest, "[") ? rest.find(']') : npos;
    if (end == npos) continue;
    line.location.function = without_html(rest.substr(0, end));
    rest.remove_prefix(end + 1);
    if (!rest.empty() && !skip(rest, " ")) continue;
    line.location.file = without_html(text.substr(0, colon));
    line.op_name = without_html(rest);
    return line;
  }
  return std::nullopt;
}

bool ends_with_parts(std::string_view op_name, std::string_view last) {
  if (last.empty()) return true;
  if (last.size() > op_name.size()) return false;
  const size_t start = op_name.size() - last.size();
  return op_name.substr(start) == last && (start == 0 || op_name[start - 1] == '/');
}

// Narrows `origin` to what it shares with one more stack.
void merge(std::optional<Origin>& origin, const SourceStack& stack) {
  if (!origin) return void(origin = Origin{stack, true});
  SourceStack& shared = origin->stack;
  const auto same_line = [](const Location& one, const Location& other) {
    return one.line == other.line && one.file == other.file && one.function == other.function;
  };
  const auto ends =
      std::mismatch(shared.begin(), shared.end(), stack.begin(), stack.end(), same_line);
  if (ends.first != shared.end() || ends.second != stack.end()) origin->is_exact = false;
  shared.erase(ends.first, shared.end());
}

}  // namespace

std::string_view title_field(std::string_view title, std::string_view key) {
  const size_t at = std::min(title.rfind("," + std::string(key) + "="),
                             title.rfind("#" + std::string(key) + "="));
  if (at == npos) return {};
  title.remove_prefix(at + key.size() + 2);
  return title.substr(0, title.find_first_of(",#"));
}

Metadata parse_metadata(std::string_view hlo) {
  constexpr std::string_view opening = ", metadata={";
  Metadata metadata;
  const size_t at = hlo.find(opening);
  if (at == npos) return metadata;
  hlo.remove_prefix(at + opening.size());
  while (!hlo.empty() && hlo.front() != '}') {
    if (skip(hlo, "op_name=\"")) {
      metadata.op_name = take_quoted(hlo);
    } else if (skip(hlo, "stack_frame_id=")) {
      skip_number(hlo, metadata.stack_id);
    } else if (skip(hlo, "\"")) {
      take_quoted(hlo);
    } else {
      hlo.remove_prefix(1);
    }
  }
  return metadata;
}

SourceStack parse_common_frames(std::string_view text) {
  SourceStack stack;
  while (!text.empty() && stack.size() < max_depth) {
    const std::string_view next = take_line(text);
    if (next.empty()) continue;
    const auto line = parse_line(next);
    if (!line) return {};
    stack.push_back(line->location);
  }
  return stack;
}

// Each line is a frame, with a dash for each level of its depth.
Origin parse_origin(std::string_view tree, std::string_view op_name) {
  std::optional<Origin> of_all, of_named;
  size_t longest_match = 0;
  SourceStack stack;
  skip(tree, "\n");
  while (!tree.empty()) {
    const std::string_view text = take_line(tree);
    const size_t depth = text.find_first_not_of('-');
    const bool is_frame =
        depth > 0 && depth <= std::min(stack.size() + 1, max_depth) && text[depth] == ' ';
    auto line = is_frame ? parse_line(text.substr(depth + 1)) : std::nullopt;
    // XLA cuts a long text, and the stack that was wanted may have been in the rest.
    if (!line) return {};
    stack.resize(depth - 1);
    stack.push_back(std::move(line->location));
    const size_t next_depth = tree.find_first_not_of('-');
    if (line->op_name.empty() && next_depth != npos && next_depth > depth) continue;
    merge(of_all, stack);
    if (op_name.empty() || !ends_with_parts(op_name, line->op_name)) continue;
    if (line->op_name.size() > longest_match) of_named.reset();
    longest_match = std::max(longest_match, line->op_name.size());
    if (line->op_name.size() == longest_match) merge(of_named, stack);
  }
  if (of_named) return *of_named;
  return {of_all ? of_all->stack : SourceStack(), false};
}

void drop_repeats(SourceStack& stack) {
  SourceStack kept;
  for (Location& location : stack) {
    kept.push_back(std::move(location));
    for (ptrdiff_t length = 1; 2 * length <= kept.end() - kept.begin(); ++length) {
      if (!std::equal(kept.end() - length, kept.end(), kept.end() - 2 * length)) continue;
      kept.erase(kept.end() - length, kept.end());
      break;
    }
  }
  stack = std::move(kept);
}

// Other transformations may lie between the two, as in "transpose(vmap(jvp()))".
bool is_gradient(std::string_view op_name) {
  const size_t at = op_name.find("transpose(");
  return at != npos && op_name.find("jvp(", at) != npos;
}

}  // namespace gpufl::xla
