// The folder that holds runs, their artefacts and the trial journal. Every file is written in one
// step under a name taken from its contents, so tuners can share a store without locks.
#pragma once

#include "kix/Records/Run.h"

namespace kix::records {

enum class Artifact : uint8_t { Schedule, Ptx, Samples, Log };

/// The name under which a store keeps an artefact.
std::string artifactFileName(Artifact kind, const std::string &digest);

/// The manifests that come with kix: `$KIX_MANIFESTS`, else share/kix/manifests beside bin/.
Path shippedFolder();

class Store {
public:
  /// Without a folder: `.kix/`, with the shipped manifests beneath it. Creates nothing. Throws
  /// InputError for a store of a later format.
  explicit Store(const std::optional<Path> &folder = std::nullopt);

  /// Where writes go.
  const Path &folder() const { return layers.front(); }
  /// Makes the folder, and throws InputError if it cannot be written.
  void create() const;

  /// A damaged file is passed over with a warning.
  std::vector<Run> runs() const;
  /// Without those made from timing files, whose manifests are not KernelIndex's own.
  std::vector<Run> storedRuns() const;
  std::vector<Run> runsOf(const std::string &workloadDigest) const;
  /// False if the store had the run already.
  bool add(const Run &run) const;

  /// Returns the digest.
  std::string addArtifact(Artifact kind, std::string_view bytes) const;
  /// A file whose contents have this digest.
  std::optional<Path> findArtifact(Artifact kind, const std::string &digest) const;

  /// A KernelBench timing file. Its entries join the groups of the published runs in the store.
  void addTimings(const Json &table) const;

private:
  std::vector<Path> layers;
};

} // namespace kix::records
