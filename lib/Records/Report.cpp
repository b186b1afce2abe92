#include "Charts.h"
#include "kix/Records/Digest.h"
#include "kix/Records/Views.h"
#include "kix/Support/Error.h"

namespace kix::records {
namespace {

constexpr const char *kHead = R"html(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>kix report</title>
<style>
:root { color-scheme: light dark; --ink: #1c2128; --paper: #fff; --faint: #d8dee4; --dim: #59636e;
  --measured: #0b6bcb; --estimated: #b35900; --failed: #cf222e; }
@media (prefers-color-scheme: dark) { :root { --ink: #e6edf3; --paper: #0d1117; --faint: #30363d;
  --dim: #9198a1; --measured: #58a6ff; --estimated: #f0a04b; --failed: #ff7b72; } }
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--paper);
  max-width: 900px; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere; }
h2 { margin-top: 2.5rem; padding-top: 1rem; border-top: 1px solid var(--faint); font-size: 1.2rem; }
h3 { font-size: 1rem; margin-bottom: .3rem; }
.note { color: var(--dim); margin: .3rem 0; }
.warning { color: var(--estimated); font-weight: 600; margin: .3rem 0; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; width: 100%; font-size: 14px; overflow-wrap: normal; }
th, td { text-align: left; padding: .25rem .5rem; border-bottom: 1px solid var(--faint); }
.number { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums; }
pre { max-height: 30rem; overflow: auto; border: 1px solid var(--faint); padding: .6rem; }
summary { cursor: pointer; }
svg { min-width: 700px; font-size: 12.5px; }
text { fill: var(--ink); }
.grid { stroke: var(--faint); }
.measured, .published { fill: var(--measured); stroke: var(--measured); }
.estimated { fill: var(--estimated); fill-opacity: .3; stroke: var(--estimated); }
.context { fill: var(--faint); stroke: var(--dim); }
.failed { fill: var(--failed); }
.line { fill: none; stroke-width: 2; }
.interval { stroke: var(--ink); stroke-width: 1.5; }
</style>
</head>
<body>
<h1>kix report</h1>
)html";

/// Measured on an H100 SXM, but for FFMA, which is 132 SMs of 128 lanes at 1980 MHz.
constexpr double kTerabytesPerSecond = 3.14;
constexpr std::array<std::pair<const char *, double>, 3> kTeraflops{
    {{"fp16, 915", 915}, {"TF32, 490", 490}, {"FFMA, 67", 67}}};

std::string paragraph(const char *style, const std::string &text) {
  return concat("<p class=\"", style, "\">", escapeHtml(text), "</p>\n");
}

std::string folded(const std::string &summary, const std::string &body) {
  return concat("<details><summary>", escapeHtml(summary), "</summary>", body, "</details>\n");
}

std::string listing(const std::string &text) { return concat("<pre>", escapeHtml(text), "</pre>"); }

/// The best run that has a schedule.
const Run *winnerOf(const Group &group) {
  for (const RankedRun &entry : group.runs)
    if (entry.rank && entry.run.details.contains("schedule"))
      return &entry.run;
  return nullptr;
}

std::string speedups(const Group &group) {
  const Run *reference = referenceOf(group);
  if (!reference)
    return "";
  Json context = contextOf(group);
  std::string over = reference->label();
  auto base = static_cast<double>(*reference->latencyNs());
  // An estimate has no baseline in its group.
  if (reference->estimated() && !context.empty() && !context[0]["latency_ns"].is_null()) {
    over = concat(context[0].value("what", ""), " as ", context[0].value("basis", ""));
    base = context[0]["latency_ns"];
  }

  std::vector<Bar> bars;
  auto add = [&](const std::string &label, const std::string &style, double time) {
    double ratio = base / std::max(time, 1.0);
    bars.push_back(
        {label, concat(formatFixed(ratio, 2), "×, ", formatDuration(time)), style, ratio});
  };
  for (const RankedRun &entry : group.runs) {
    if (!entry.rank)
      continue;
    const Run &run = entry.run;
    add(run.label() + (run.estimated() ? ", estimated" : ""), run.basis(),
        static_cast<double>(*run.latencyNs()));
    if (std::optional<Interval> interval = run.interval();
        interval && interval->low > 0 && interval->high > 0) {
      bars.back().low = base / static_cast<double>(interval->high);
      bars.back().high = base / static_cast<double>(interval->low);
    }
  }
  std::set<std::string> sources;
  for (const Json &time : context) {
    if (time["latency_ns"].is_null())
      continue;
    add(concat(time.value("what", ""), ", ", time.value("basis", "")), "context",
        time["latency_ns"]);
    sources.insert(concat(time.value("basis", ""), ": ", time.value("source", "")));
  }

  std::string html = concat("<h3>Speed-up over ", escapeHtml(over), "</h3>\n",
                            barChart("Speed-up over " + over, bars));
  for (const std::string &source : sources)
    html += paragraph("note",
                      "Grey bars are context from elsewhere, and are not ranked; " + source + ".");
  return html;
}

std::string searchProgress(const Run &winner) {
  Json history = winner.details.value("history", Json::array());
  if (history.size() < 2)
    return "";
  Plot plot{"The search's progress",
            {"trial"},
            {winner.estimated() ? "best so far, estimated µs" : "best so far, µs"},
            {{{}, winner.basis()}}};
  Table trials{{{"trial", true}, {"part"}, {"status"}, {"time", true}, {"reason"}}};
  std::vector<Mark> &steps = plot.lines.front().points;
  for (const Json &trial : history) {
    auto number = static_cast<double>(trials.rows.size() + 1);
    std::string status = trial["status"];
    trials.rows.push_back(
        {concat(number), trial["part"], status,
         trial.contains("us") ? formatDuration(trial.value("us", 0.0) * 1000) : "",
         trial.value("reason", "")});
    if (!trial.contains("best_us"))
      continue;
    if (!steps.empty())
      steps.push_back({number, steps.back().y});
    steps.push_back({number, trial["best_us"]});
    plot.marks.push_back({number, trial["best_us"], status == "passed" ? winner.basis() : "failed",
                          "", concat(trial.value("part", ""), ": ", status)});
  }
  return concat(
      "<h3>Search</h3>\n", plot.svg(),
      folded(concat(history.size(), " trials (a red mark is a rejected one)"), trials.html()));
}

std::string winnerSection(const Store &store, const Run &winner) {
  std::string html = concat("<h3>Winner: ", escapeHtml(winner.label()), "</h3>\n");
  std::istringstream checks(winner.run.metadata().value("description", ""));
  for (std::string line; std::getline(checks, line);)
    html += paragraph("note", line);
  for (auto [title, field, kind] : {std::tuple("Schedule", "schedule", Artifact::Schedule),
                                    std::tuple("PTX", "ptx", Artifact::Ptx)}) {
    if (std::optional<Path> file = store.findArtifact(kind, winner.details.value(field, "")))
      html += folded(title, listing(readText(*file)));
    else
      html += paragraph("note", concat("The store does not hold its ", title, "."));
  }
  return html + searchProgress(winner);
}

std::string groupSection(const Store &store, const Group &group) {
  const Run &first = group.first();
  std::string html =
      concat("<h2 id=\"g", shortDigest(group.key), "\">", escapeHtml(headingOf(group)), "</h2>\n");
  std::string about = "Group " + shortDigest(group.key);
  if (first.workload)
    for (const auto &[axis, value] : first.workload->spec()["axes"].items())
      about += concat(", ", axis, " = ", value.dump());
  html += paragraph("note", about);
  if (first.estimated())
    html += paragraph("warning", "These times are estimated by a timing model. No GPU ran them.");
  html += rankTable(group).html();
  for (const RankedRun &entry : group.runs) {
    if (entry.run.details.contains("reason"))
      html += paragraph("note", entry.run.label() + ": " + entry.run.details.value("reason", ""));
    for (const Json &warning : entry.run.details.value("warnings", Json::array()))
      html += paragraph("warning", entry.run.label() + ": " + warning.get<std::string>());
  }
  html += speedups(group);
  if (const Run *winner = winnerOf(group))
    html += winnerSection(store, *winner);
  return html;
}

std::string roofline(const std::vector<Group> &groups) {
  Plot plot{"Roofline", {"FLOP per byte", true}, {"TFLOP/s", true}};
  double leastIntensity = 1;
  double mostIntensity = 1000;
  for (const Group &group : groups) {
    const Run *winner = winnerOf(group);
    Json work = winner ? winner->details.value("work", Json::object()) : Json::object();
    double flops = work.value("flops", 0.0);
    double bytes = work.value("bytes", 0.0);
    if (flops <= 0 || bytes <= 0 || winner->latencyNs() == 0)
      continue;
    plot.marks.push_back({flops / bytes, flops / static_cast<double>(*winner->latencyNs()) / 1000,
                          winner->basis(),
                          clipped(winner->problem(), 24) + (winner->estimated() ? " (est.)" : ""),
                          headingOf(group)});
    leastIntensity = std::min(leastIntensity, flops / bytes);
    mostIntensity = std::max(mostIntensity, flops / bytes);
  }
  if (plot.marks.empty())
    return "";
  for (auto [name, peak] : kTeraflops)
    plot.lines.push_back({{{leastIntensity, leastIntensity * kTerabytesPerSecond},
                           {peak / kTerabytesPerSecond, peak},
                           {mostIntensity, peak, "", name}},
                          "context"});
  return concat("<h2 id=\"roofline\">Roofline</h2>\n", plot.svg(),
                paragraph("note", "The roofs are an H100 SXM's, with 3.14 TB/s of memory. Work is "
                                  "that of the problem as written: its contractions, masked terms "
                                  "included, and each tensor's bytes once. A winner that skips "
                                  "work can lie above a roof."));
}

} // namespace

std::string reportHtml(const Store &store, const std::vector<Group> &groups) {
  std::string html = kHead;
  html += paragraph("note", groups.empty() ? "The store holds no runs."
                                           : "Runs are ranked within a group only. Ranks marked = "
                                             "are ties.");
  html += "<ul>\n";
  for (const Group &group : groups)
    html += concat("<li><a href=\"#g", shortDigest(group.key), "\">", escapeHtml(headingOf(group)),
                   "</a></li>\n");
  html += "</ul>\n";
  for (const std::string &sentence : whyApart(groups, false))
    html += paragraph("note", sentence);
  html += roofline(groups);
  for (const Group &group : groups)
    html += groupSection(store, group);
  return html + "</body>\n</html>\n";
}

} // namespace kix::records
