// Something for a compiler to work on.

#include <algorithm>
#include <map>
#include <sstream>
#include <string>
#include <vector>

std::string most_common(const std::string &text) {
    std::map<std::string, int> counts;
    std::istringstream words(text);
    for (std::string word; words >> word;) counts[word]++;
    std::vector<std::pair<std::string, int>> ranked(counts.begin(), counts.end());
    std::stable_sort(ranked.begin(), ranked.end(), [](auto &a, auto &b) { return a.second > b.second; });
    return ranked.empty() ? "" : ranked.front().first;
}
