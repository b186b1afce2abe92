// How many trials the search needs.
//   kix-bench-search exhaustive CACHE MOST PROBLEM[:KERNEL]...   against other settings, by
//   estimate kix-bench-search replay CACHE FOLDER                         against a card's recorded
//   times
// CACHE keeps all that was worked out, so a second run, or one with a larger MOST, goes on from it.
#include "Benchmarks.h"

#include "kix/Support/Error.h"

int main(int argc, char **argv) {
  return kix::runTool("kix-bench-search", [&] {
    std::vector<std::string> words(argv + 1, argv + argc);
    if (words.size() == 3 && words[0] == "replay")
      kix::tune::benchReplay(words[1], words[2]);
    else if (words.size() >= 4 && words[0] == "exhaustive" && !words[2].empty() &&
             words[2].size() < 10 && words[2].find_first_not_of("0123456789") == std::string::npos)
      kix::tune::benchExhaustive(words[1], std::stoi(words[2]), {words.begin() + 3, words.end()});
    else
      throw kix::InputError(
          "usage: exhaustive CACHE MOST PROBLEM[:KERNEL]... | replay CACHE FOLDER");
    return kix::kSuccess;
  });
}
