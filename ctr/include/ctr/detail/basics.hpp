// What all parts of the header share.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <stdexcept>
#include <string>
#include <string_view>

namespace ctr {

// A file that cannot be used, a scheme that is not this program's, or a call that cannot be run again.
struct Error : std::runtime_error {
    using std::runtime_error::runtime_error;
};

// The program cannot be reversed within its bound.
struct BoundError : Error {
    std::size_t needed;

    BoundError(std::size_t bound, std::size_t bytes)
        : Error("the bound of " + std::to_string(bound) + " bytes is too small: the program needs " +
                std::to_string(bytes) + " bytes; raise it, or mark the calls inside the longest step"),
          needed(bytes) {}
};

inline constexpr std::size_t KiB = 1024, MiB = 1024 * KiB, GiB = 1024 * MiB;

// The number of steps of a loop that only ends itself.
inline constexpr std::int64_t until_done = std::numeric_limits<std::int64_t>::max();

// Processes that run a program together. They decide by the largest sizes of any of them, and so decide alike.
struct Ranks {
    std::function<void(std::uint64_t* numbers, int count)> take_largest;  // In place. It is empty for one process.
    bool is_first = true;                                                 // That one writes files.

    template <class... Numbers>
    void agree_on(Numbers&... numbers) const {
        if (!take_largest) return;
        std::uint64_t all[] = {std::uint64_t(numbers)...}, *next = all;
        take_largest(all, int(sizeof...(numbers)));
        ((numbers = Numbers(*next++)), ...);
    }
};

// Where a gradient may keep what does not fit in memory, and the most bytes that it may keep there.
struct Disk {
    std::string folder;  // If it is empty, there is no disk.
    std::size_t bound = std::numeric_limits<std::size_t>::max();
};

namespace detail {

using Count = std::int64_t;
using Bytes = std::size_t;

// So large that nothing reaches it, and so small that a few of it can be added.
inline constexpr Bytes no_bound = std::numeric_limits<Bytes>::max() / 8;

// What is left of `whole` without `part`, which may be nothing.
inline constexpr Bytes without(Bytes whole, Bytes part) { return whole > part ? whole - part : 0; }

inline constexpr Bytes times(Count count, Bytes each) {
    return each && Bytes(count) > no_bound / each ? no_bound : Bytes(count) * each;
}

inline constexpr Count most_repeats = 1'000'000'000;

// A call's id is its path from the root, such as "time@0/step@0-1999/flux@2". After each name stands the call's place
// among its caller's calls, or the places of all its copies. So a scheme can be matched without its tree.
inline constexpr std::string_view root_id = "program", step_name = "step";

inline std::string id_within(std::string_view caller, std::string_view name, Count place, Count copies = 1) {
    std::string id(caller);
    id.append(id.empty() ? "" : "/").append(name).append("@").append(std::to_string(place));
    return copies > 1 ? id + "-" + std::to_string(place + copies - 1) : id;
}

inline std::string in_quotes(std::string_view text) { return "'" + std::string(text) + "'"; }

inline Error error_at(std::string_view id, const std::string& problem) {
    return Error("call " + in_quotes(id.empty() ? root_id : id) + ": " + problem);
}

}  // namespace detail
}  // namespace ctr
