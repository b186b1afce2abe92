// Tables for terminals, Markdown, spreadsheets and pages. A cell's text stays text in each.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace kix::records {

struct Table {
  struct Column {
    std::string title;
    bool numeric = false;
  };

  std::vector<Column> columns;
  std::vector<std::vector<std::string>> rows;

  std::string text(const std::string &indent = "") const;
  std::string markdown() const;
  std::string csv() const;
  std::string html() const;
};

/// One line, without the control characters that a terminal would obey.
std::string printable(std::string_view text);
std::string escapeHtml(std::string_view text);

/// "1.520 ms": four digits.
std::string formatDuration(double nanoseconds);
std::string formatFixed(double value, int decimals);

} // namespace kix::records
