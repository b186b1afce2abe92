#include "Charts.h"

#include "kix/Records/Manifest.h"
#include "kix/Records/Table.h"
#include "kix/Support/Error.h"

namespace kix::records {
namespace {

constexpr double kWidth = 860;

std::string pixels(double value) { return formatFixed(value, 1); }

std::string openSvg(const std::string &title, double height) {
  return concat("<div class=\"scroll\"><svg role=\"img\" aria-label=\"", escapeHtml(title),
                "\" viewBox=\"0 0 ", kWidth, " ", height, "\">\n");
}

std::string text(double x, double y, const char *anchor, const std::string &words) {
  return concat("<text x=\"", pixels(x), "\" y=\"", pixels(y), "\" text-anchor=\"", anchor, "\">",
                escapeHtml(words), "</text>\n");
}

std::string path(const std::string &style, const std::string &steps) {
  return concat("<path class=\"", style, "\" d=\"", steps, "\"/>\n");
}

/// Maps an axis's values to pixels, between round bounds.
class Scale {
public:
  Scale(const std::vector<double> &values, bool logarithmic, double from, double to)
      : logarithmic(logarithmic), from(from), to(to) {
    auto [least, most] = std::ranges::minmax(values);
    if (logarithmic) {
      low = std::floor(std::log10(std::max(least, 1e-9)));
      high = std::max(low + 1, std::ceil(std::log10(std::max(most, 1e-9))));
      return;
    }
    most = std::max(most, 1e-9);
    step = std::pow(10, std::floor(std::log10(most / 2.5)));
    step *= most / step > 12 ? 5 : (most / step > 6 ? 2 : 1);
    if (std::ranges::all_of(values, [](double value) { return value == std::floor(value); }))
      step = std::max(step, 1.0);
    high = std::ceil(most / step) * step;
  }

  double operator()(double value) const {
    double place = logarithmic ? std::log10(std::max(value, 1e-9)) : value;
    return std::lerp(from, to, (place - low) / (high - low));
  }

  std::vector<double> ticks() const {
    std::vector<double> values;
    for (int i = 0; low + i * step < high + step / 2; ++i)
      values.push_back(logarithmic ? std::pow(10, low + i) : i * step);
    return values;
  }

private:
  bool logarithmic;
  double from;
  double to;
  double low = 0;
  double high = 1;
  double step = 1;
};

} // namespace

std::string barChart(const std::string &title, const std::vector<Bar> &bars) {
  constexpr double kLeft = 290;
  constexpr double kSpan = 380;
  constexpr double kPitch = 24;
  constexpr size_t kLongestLabel = 42;
  double most = 1e-9;
  for (const Bar &bar : bars)
    most = std::max({most, bar.value, bar.high});
  auto x = [&](double value) { return kLeft + kSpan * value / most; };

  std::string svg = openSvg(title, kPitch * static_cast<double>(bars.size()) + 4);
  double top = 4;
  for (const Bar &bar : bars) {
    svg += text(kLeft - 8, top + 13, "end",
                bar.label.size() > kLongestLabel ? clipped(bar.label, kLongestLabel) + "…"
                                                 : bar.label);
    svg += path("bar " + bar.style,
                concat("M", kLeft, " ", top, "H", pixels(x(bar.value)), "v16H", kLeft, "z"));
    if (bar.high > 0)
      svg += path("interval", concat("M", pixels(x(bar.low)), " ", top + 3, "v10m0 -5H",
                                     pixels(x(bar.high)), "m0 -5v10"));
    svg += text(x(std::max(bar.value, bar.high)) + 8, top + 13, "start", bar.note);
    top += kPitch;
  }
  return svg + "</svg></div>\n";
}

std::string Plot::svg() const {
  constexpr double kLeft = 60;
  constexpr double kRight = kWidth - 130;
  constexpr double kTop = 30;
  const double bottom = y.logarithmic ? 380 : 200;
  std::vector<Mark> all = marks;
  for (const Line &line : lines)
    all.insert(all.end(), line.points.begin(), line.points.end());
  if (all.empty())
    return "";
  std::vector<double> xs;
  std::vector<double> ys;
  for (const Mark &mark : all) {
    xs.push_back(mark.x);
    ys.push_back(mark.y);
  }
  Scale across(xs, x.logarithmic, kLeft, kRight);
  Scale up(ys, y.logarithmic, bottom, kTop);

  std::string svg = openSvg(title, bottom + 44);
  for (double tick : across.ticks())
    svg += path("grid", concat("M", pixels(across(tick)), " ", kTop, "V", bottom)) +
           text(across(tick), bottom + 17, "middle", concat(tick));
  for (double tick : up.ticks())
    svg += path("grid", concat("M", kLeft, " ", pixels(up(tick)), "H", kRight)) +
           text(kLeft - 6, up(tick) + 4, "end", concat(tick));
  svg += text((kLeft + kRight) / 2, bottom + 38, "middle", x.title) + text(4, 14, "start", y.title);

  for (const Line &line : lines) {
    std::string steps;
    for (const Mark &point : line.points)
      steps += concat(steps.empty() ? "M" : "L", pixels(across(point.x)), " ", pixels(up(point.y)));
    svg += path("line " + line.style, steps);
  }
  for (const Mark &mark : marks)
    svg += concat("<circle class=\"", mark.style, "\" r=\"4\" cx=\"", pixels(across(mark.x)),
                  "\" cy=\"", pixels(up(mark.y)), "\"><title>", escapeHtml(mark.hint),
                  "</title></circle>\n");

  // A label steps down until it is clear of those before it.
  std::vector<std::pair<double, double>> taken;
  for (const Mark &mark : all) {
    if (mark.label.empty())
      continue;
    std::pair place{across(mark.x) + 8, up(mark.y) + 4};
    auto collides = [&](const std::pair<double, double> &other) {
      return std::abs(other.first - place.first) < 140 &&
             std::abs(other.second - place.second) < 13;
    };
    while (std::ranges::any_of(taken, collides))
      place.second += 4;
    taken.push_back(place);
    svg += text(place.first, place.second, "start", mark.label);
  }
  return svg + "</svg></div>\n";
}

} // namespace kix::records
