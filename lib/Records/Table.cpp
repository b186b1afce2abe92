#include "kix/Records/Table.h"

#include "kix/Support/Error.h"

#include <charconv>

namespace kix::records {
namespace {

using Row = std::vector<std::string>;

size_t widthOf(const std::string &text) {
  return std::ranges::count_if(text, [](unsigned char byte) { return (byte & 0xC0) != 0x80; });
}

std::vector<Row> withTitles(const Table &table) {
  std::vector<Row> rows(1);
  for (const Table::Column &column : table.columns)
    rows[0].push_back(column.title);
  rows.insert(rows.end(), table.rows.begin(), table.rows.end());
  return rows;
}

std::string escapeMarkdown(const std::string &text) {
  std::string escaped;
  for (char letter : printable(text)) {
    if (std::string_view("\\`*_[]<>|&!~$").find(letter) != std::string_view::npos)
      escaped += '\\';
    escaped += letter;
  }
  return escaped;
}

std::string escapeCsv(const std::string &text) {
  std::string cell = printable(text);
  // A spreadsheet would run a cell that starts like a formula.
  size_t first = cell.find_first_not_of(' ');
  if (first != std::string::npos && std::string_view("=+-@").find(cell[first]) != std::string::npos)
    cell.insert(0, "'");
  if (cell.find_first_of(",;\"") == std::string::npos)
    return cell;
  std::string quoted = "\"";
  for (char letter : cell)
    quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
}

} // namespace

std::string printable(std::string_view text) {
  std::string shown;
  for (size_t i = 0; i < text.size(); ++i) {
    auto byte = static_cast<unsigned char>(text[i]);
    bool isC1 = byte == 0xC2 && i + 1 < text.size() && (text[i + 1] & 0xE0) == 0x80;
    shown += byte < 0x20 || byte == 0x7F || isC1 ? ' ' : text[i];
    i += isC1;
  }
  return shown;
}

std::string escapeHtml(std::string_view text) {
  std::string escaped;
  for (char letter : text) {
    if (std::string_view("&<>\"'").find(letter) != std::string_view::npos)
      escaped += concat("&#", static_cast<int>(letter), ";");
    else
      escaped += letter;
  }
  return escaped;
}

std::string formatFixed(double value, int decimals) {
  std::array<char, 400> text;
  return {text.data(),
          std::to_chars(text.begin(), text.end(), value, std::chars_format::fixed, decimals).ptr};
}

std::string formatDuration(double nanoseconds) {
  constexpr std::array units{" ns", " us", " ms", " s"};
  size_t unit = 0;
  double value = nanoseconds;
  for (; value >= 999.95 && unit + 1 < units.size(); ++unit)
    value /= 1000;
  int decimals = unit == 0 ? 0 : 1 + (value < 99.995) + (value < 9.9995);
  return formatFixed(value, decimals) + units[unit];
}

std::string Table::text(const std::string &indent) const {
  std::vector<Row> all = withTitles(*this);
  std::vector<size_t> widths(columns.size());
  for (Row &row : all)
    for (size_t i = 0; i < row.size(); ++i)
      widths[i] = std::max(widths[i], widthOf(row[i] = printable(row[i])));

  std::string out;
  for (const Row &row : all) {
    std::string line = indent;
    for (size_t i = 0; i < row.size(); ++i) {
      std::string padding(widths[i] - widthOf(row[i]), ' ');
      line += (columns[i].numeric ? padding + row[i] : row[i] + padding) + "  ";
    }
    out += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  }
  return out;
}

std::string Table::markdown() const {
  std::string out;
  for (const Row &row : withTitles(*this)) {
    bool isTitles = out.empty();
    for (const std::string &cell : row)
      out += concat("| ", escapeMarkdown(cell), " ");
    out += "|\n";
    if (isTitles) {
      for (const Column &column : columns)
        out += column.numeric ? "|--:" : "|---";
      out += "|\n";
    }
  }
  return out;
}

std::string Table::csv() const {
  std::string out;
  for (const Row &row : withTitles(*this))
    for (size_t i = 0; i < row.size(); ++i)
      out += escapeCsv(row[i]) + (i + 1 < row.size() ? "," : "\n");
  return out;
}

std::string Table::html() const {
  std::string out = "<div class=\"scroll\"><table>\n";
  const char *tag = "th";
  for (const Row &row : withTitles(*this)) {
    out += "<tr>";
    for (size_t i = 0; i < row.size(); ++i)
      out += concat("<", tag, columns[i].numeric ? " class=\"number\">" : ">", escapeHtml(row[i]),
                    "</", tag, ">");
    out += "</tr>\n";
    tag = "td";
  }
  return out + "</table></div>\n";
}

} // namespace kix::records
