// Something for the C++ compiler to spend a few seconds on.
#include <regex>

bool matches(const std::string &text, const char *pattern) {
    return std::regex_search(text, std::regex(pattern));
}
