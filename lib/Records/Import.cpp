#include "kix/Records/Import.h"

#include "KernelBench.h"
#include "Yaml.h"
#include "kix/Support/Error.h"

namespace kix::records {
namespace {

constexpr std::string_view kPageHeading = "Canonical manifest";

/// The JSON object that starts at `start`, whatever follows it.
std::string_view objectAt(std::string_view text, size_t start) {
  int depth = 0;
  bool inString = false;
  for (size_t i = start; i < text.size(); ++i) {
    if (inString && text[i] == '\\')
      ++i;
    else if (text[i] == '"')
      inString = !inString;
    else if (!inString && text[i] == '{')
      ++depth;
    else if (!inString && text[i] == '}' && --depth == 0)
      return text.substr(start, i + 1 - start);
  }
  return text.substr(start);
}

/// As a browser or an editor may leave a page: other line ends, and spaces of either kind around
/// its lines.
std::string withTrimmedLines(std::string text) {
  constexpr std::string_view kNoBreakSpace = "\u00a0";
  std::ranges::replace(text, '\r', '\n');
  std::istringstream lines(text);
  std::string trimmed;
  for (std::string whole; std::getline(lines, whole);) {
    std::string_view line = whole;
    while (line.starts_with(' ') || line.starts_with(kNoBreakSpace))
      line.remove_prefix(line.starts_with(' ') ? 1 : kNoBreakSpace.size());
    trimmed.append(line.substr(0, line.find_last_not_of(" \t") + 1)) += '\n';
  }
  return trimmed;
}

Run readPage(const std::string &text, const std::string &origin) {
  size_t heading = text.find(kPageHeading);
  size_t start = text.find('{', heading);
  if (start == std::string::npos)
    throw InputError(origin, ": the page was saved without its manifest; choose \"Show manifest\"");
  Run run = Run::fromJson(parseJson(objectAt(text, start), origin + ": its manifest"), origin);

  // The page shows the start of the run's digest on a line of its own.
  if (size_t line = text.find("\nsha256:"); line < heading) {
    size_t end = text.find_first_not_of("0123456789abcdef", line + 8);
    std::string shown = text.substr(line + 1, end - line - 1);
    if (!run.digest().starts_with(shown))
      throw InputError(origin, ": the page shows the digest ", shown, ", but its manifest gives ",
                       run.digest());
  }
  return run;
}

class SubmissionReader {
public:
  SubmissionReader(const Json &document, const std::string &origin)
      : document(document), origin(origin) {}

  std::vector<Run> read() {
    static const std::set<std::string> sections{"projects", "operations", "workloads",
                                                "implementations", "runs"};
    for (const auto &[name, list] : document.items()) {
      if (!sections.contains(name))
        throw InputError(origin, ": unknown field '", clipped(name, 80), "'");
      if (!list.is_array())
        throw InputError(origin, ": '", name, "' must be a list");
    }
    index("projects", Kind::Project);
    index("operations", Kind::Operation);
    index("workloads", Kind::Workload);
    index("implementations", Kind::Implementation);

    std::vector<Run> runs;
    for (const Json &entry : document["runs"]) {
      std::string place = concat(origin, ": runs[", runs.size(), "]");
      Run run = Run::fromJson(entry, place);
      if (std::optional<Manifest> workload = find(run.workloadDigest(), Kind::Workload))
        run.setWorkload(*workload);
      run.operation = find(run.operationDigest, Kind::Operation);
      run.implementation = find(run.run.spec()["implementationDigest"], Kind::Implementation);
      runs.push_back(std::move(run));
    }
    return runs;
  }

private:
  void index(const char *section, Kind kind) {
    size_t count = 0;
    for (Json entry : document.value(section, Json::array())) {
      std::string place = concat(origin, ": ", section, "[", count++, "]");
      if (kind == Kind::Implementation) {
        if (entry.size() != 2 || !entry.contains("manifest") || !entry["projectSlug"].is_string())
          throw InputError(place, " must have 'manifest' and 'projectSlug'");
        entry = Json(entry["manifest"]);
      }
      Manifest manifest = Manifest::parse(kind, entry, place);
      manifests.emplace(std::pair(manifest.digest(), kind), manifest);
    }
  }

  std::optional<Manifest> find(const std::string &digest, Kind kind) const {
    auto found = manifests.find({digest, kind});
    return found == manifests.end() ? std::nullopt : std::optional(found->second);
  }

  const Json &document;
  const std::string &origin;
  std::map<std::pair<std::string, Kind>, Manifest> manifests;
};

} // namespace

Imported readImport(const Path &file, const OtherFormat &other) {
  std::string origin = file.string();
  std::string text = readText(file);
  size_t start = text.find_first_not_of(" \t\n");
  if (start == std::string::npos)
    throw InputError(origin, ": is empty");

  bool isJson = text[start] == '{' || file.extension() == ".json";
  if (std::string page = isJson ? "" : withTrimmedLines(text);
      page.find(concat("\n", kPageHeading, "\n")) != std::string::npos)
    return {"run page", {readPage(page, origin)}};
  Json document = isJson ? parseJson(text, origin) : parseYaml(text, origin);
  if (std::optional<Imported> imported = other ? other(document) : std::nullopt)
    return *imported;
  if (document.contains("run"))
    return {"run file", {Run::fromJson(document, origin)}};
  if (document.contains("runs"))
    return {"submission", SubmissionReader(document, origin).read()};
  if (isTimingFile(document))
    return {"KernelBench timings", {}, readTimings(document, file)};
  throw InputError(origin, ": is not a run file, a submission, a run page, a KernelBench timing "
                           "file or a pack's results");
}

} // namespace kix::records
