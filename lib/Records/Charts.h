// The report's charts, as inline SVG.
#pragma once

#include <string>
#include <vector>

namespace kix::records {

struct Bar {
  std::string label;
  std::string note;  ///< Shown at its end.
  std::string style; ///< A CSS class.
  double value = 0;
  /// Both 0 if it has no interval.
  double low = 0;
  double high = 0;
};

std::string barChart(const std::string &title, const std::vector<Bar> &bars);

struct Mark {
  double x = 0;
  double y = 0;
  std::string style; ///< A CSS class.
  std::string label; ///< Shown beside it.
  std::string hint;  ///< Shown when it is pointed at.
};

struct Plot {
  struct Axis {
    std::string title;
    bool logarithmic = false;
  };
  /// Its label stands at its last point.
  struct Line {
    std::vector<Mark> points;
    std::string style;
  };

  std::string title;
  Axis x;
  Axis y;
  std::vector<Line> lines;
  std::vector<Mark> marks;

  std::string svg() const;
};

} // namespace kix::records
