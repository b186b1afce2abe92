// What `rank`, `compare` and `report` show.
#pragma once

#include "kix/Records/Ranking.h"
#include "kix/Records/Store.h"
#include "kix/Records/Table.h"

namespace kix::records {

/// Keeps the runs that a selector names, with their ranks in the whole group. A selector is a
/// problem, a run's name, or the start of a run's digest or a group's key. No selector keeps all.
/// Throws InputError for one that names nothing.
std::vector<Group> select(std::vector<Group> groups, const std::vector<std::string> &selectors);

/// `groups`, and `apart`: the fields that separate groups of one problem or, with `allPairs`, of
/// any.
Json toJson(const std::vector<Group> &groups, bool allPairs);
/// A sentence for each entry of `apart`.
std::vector<std::string> whyApart(const std::vector<Group> &groups, bool allPairs);

/// The problem, the device and whether the times are estimates.
std::string headingOf(const Group &group);
Table rankTable(const Group &group);

/// The run that speed-ups are taken over: eager if the group has it, else the slowest. May be null.
const Run *referenceOf(const Group &group);
/// Times that others measured for the group's workload, as contextTimes gives them.
Json contextOf(const Group &group);
/// Every run with its speed-up, and each group's context. With `exact`, times are in nanoseconds.
Table compareTable(const std::vector<Group> &groups, bool exact);

/// One page that needs no network and runs no script.
std::string reportHtml(const Store &store, const std::vector<Group> &groups);

} // namespace kix::records
