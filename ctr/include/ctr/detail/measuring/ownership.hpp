// Which identifiers a call may read.
//
// While calls are inspected, values get new identifiers as they pass into a call and out of it. So a call that reads an
// identifier which it did not make got the value in a way that no checkpoint would save. Constants are the exception.
// On tape that is kept the values keep their identifiers, and each call has a set of those that were handed to it.
#pragma once

#include <algorithm>
#include <array>
#include <bitset>
#include <map>

#include "../basics.hpp"

namespace ctr::detail {

inline Error bypasses_arguments(std::string_view id) {
    return error_at(id,
                    "it uses an active value that is neither among its arguments nor an output of its callees, "
                    "such as a global variable or a member that fields() leaves out");
}

class Ranges {
public:
    // Those after `before`, up to `last`. Ranges overlap once the identifiers have begun anew.
    void add(Count before, Count last) {
        if (before >= last) return;
        for (auto range = ranges.lower_bound(before); range != ranges.end() && range->second <= last;) {
            before = std::min(before, range->second);
            last = std::max(last, range->first);
            range = ranges.erase(range);
        }
        ranges[last] = before;
    }

    bool has(Count identifier) const {
        auto range = ranges.lower_bound(identifier);
        return range != ranges.end() && range->second < identifier;
    }

private:
    std::map<Count, Count> ranges;  // From the last of each to the one before its first.
};

// An array's identifiers lie close together, so they are kept as pages of bits.
class IdentifierSet {
public:
    IdentifierSet() = default;
    IdentifierSet(IdentifierSet&&) = default;  // A copy would look into the pages of its original.

    void add(Count identifier) {
        std::size_t number = std::size_t(identifier) / page_size;
        if (!find(number)) recent[number % recent.size()].second = &pages[number];
        (*find(number))[std::size_t(identifier) % page_size] = true;
    }

    bool has(Count identifier) const {
        const Page* page = find(std::size_t(identifier) / page_size);
        return page && (*page)[std::size_t(identifier) % page_size];
    }

private:
    static constexpr std::size_t page_size = 4096;
    using Page = std::bitset<page_size>;
    mutable std::map<std::size_t, Page> pages;
    mutable std::array<std::pair<std::size_t, Page*>, 8> recent = {};  // The latest lookups, with those that failed.

    Page* find(std::size_t number) const {
        auto& [known, page] = recent[number % recent.size()];
        if (known == number) return page;
        auto found = pages.find(known = number);
        return page = found == pages.end() ? nullptr : &found->second;
    }
};

}  // namespace ctr::detail
