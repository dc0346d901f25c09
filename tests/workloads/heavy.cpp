// Something for a C++ compiler to work on.
#include <map>
#include <regex>
#include <string>

bool matches(const std::map<std::string, std::string> &table, const std::string &key) {
    return std::regex_match(table.at(key), std::regex("[a-z]+[0-9]*"));
}
