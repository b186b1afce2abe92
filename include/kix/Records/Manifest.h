// KernelIndex manifests, version kernelindex.dev/v1alpha1.
#pragma once

#include "kix/Support/Json.h"

namespace kix::records {

enum class Kind : uint8_t {
  Project,
  Operation,
  Workload,
  Implementation,
  Protocol,
  Environment,
  Run
};

/// A valid manifest in normal form: sets sorted, durations in nanoseconds.
class Manifest {
public:
  /// Throws an InputError that starts with `origin` and names the field.
  static Manifest parse(Kind kind, Json document, const std::string &origin);
  static Manifest make(Kind kind, Json metadata, Json spec);

  const Json &document() const { return whole; }
  const Json &spec() const { return whole.at("spec"); }
  const Json &metadata() const { return whole.at("metadata"); }
  std::string name() const { return metadata().at("name"); }
  /// Of everything but the metadata.
  const std::string &digest() const { return identity; }

private:
  Manifest() = default;

  Json whole;
  std::string identity;
};

/// Any text as a manifest's name: lower case, digits and dashes.
std::string slugOf(std::string_view text);
/// Any text as an axis's or a tensor's name: a letter, then lower case, digits and underscores.
std::string tokenOf(std::string_view text);
/// The start of a text, as valid UTF-8 of at most `bytes`.
std::string clipped(const std::string &text, size_t bytes);
/// The present moment, as `observedAt` takes it.
std::string timestampNow();

} // namespace kix::records
