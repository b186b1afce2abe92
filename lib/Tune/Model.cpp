#include "Model.h"

namespace kix::tune {
namespace {

/// The share of the variance that is noise. It also keeps the factor well conditioned.
constexpr double kNoise = 0.005;

/// Most of it says that each knob has an effect of its own, which a few trials can reveal. The
/// rest says that knobs interact, and fades with every knob that differs.
double correlation(const Model::Place &a, const Model::Place &b) {
  double alike = 0;
  double apart = 0;
  for (size_t knob = 0; knob < a.size(); ++knob) {
    double distance = std::min(1.0, std::abs(a[knob] - b[knob]));
    alike += 1 - distance;
    apart += distance;
  }
  auto knobs = static_cast<double>(a.size());
  return a.empty() ? 1 : 0.75 * alike / knobs + 0.25 * std::exp(-0.5 * apart / std::sqrt(knobs));
}

double dot(const std::vector<double> &a, const std::vector<double> &b, size_t count) {
  return std::inner_product(a.begin(), a.begin() + static_cast<ptrdiff_t>(count), b.begin(), 0.0);
}

} // namespace

Model::Model(std::vector<Place> known, const std::vector<double> &values, double leastSpread)
    : places(std::move(known)) {
  auto count = static_cast<double>(std::max<size_t>(1, values.size()));
  mean = std::accumulate(values.begin(), values.end(), 0.0) / count;
  std::vector<double> centred = values;
  for (double &value : centred)
    value -= mean;
  spread = std::max(leastSpread, std::sqrt(dot(centred, centred, centred.size()) / count));

  for (const Place &place : places) {
    std::vector<double> row(factor.size());
    for (size_t i = 0; i < row.size(); ++i)
      row[i] = correlation(place, places[i]);
    row = solveLower(std::move(row));
    row.push_back(std::sqrt(std::max(kNoise, 1 + kNoise - dot(row, row, row.size()))));
    factor.push_back(std::move(row));
  }
  whitenedValues = solveLower(std::move(centred));
}

std::vector<double> Model::solveLower(std::vector<double> right) const {
  for (size_t i = 0; i < right.size(); ++i)
    right[i] = (right[i] - dot(factor[i], right, i)) / factor[i][i];
  return right;
}

Model::Prediction Model::predict(const Place &place) const {
  std::vector<double> row(places.size());
  for (size_t i = 0; i < row.size(); ++i)
    row[i] = correlation(place, places[i]);
  row = solveLower(std::move(row));
  return {mean + dot(row, whitenedValues, row.size()),
          spread * std::sqrt(std::max(kNoise, 1 - dot(row, row, row.size())))};
}

} // namespace kix::tune
