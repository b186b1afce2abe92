#pragma once

#include <vector>

namespace kix::tune {

/// A Gaussian process over knob settings. A setting's place has a coordinate for each knob; two
/// values of a knob that are 1 or more apart have nothing in common.
class Model {
public:
  using Place = std::vector<double>;

  struct Prediction {
    double mean = 0;
    double deviation = 0;
  };

  /// Far from the data it predicts their mean, give or take their spread or `leastSpread`.
  Model(std::vector<Place> places, const std::vector<double> &values, double leastSpread);

  Prediction predict(const Place &place) const;

private:
  std::vector<double> solveLower(std::vector<double> right) const;

  std::vector<Place> places;
  double mean = 0;
  double spread = 0;
  /// The Cholesky factor of the places' correlations, by rows.
  std::vector<std::vector<double>> factor;
  std::vector<double> whitenedValues;
};

} // namespace kix::tune
