// What all parts of the header share.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

namespace ctr {

// A file that cannot be used, a scheme that is not this program's, or a call that cannot be run again.
struct Error : std::runtime_error {
    using std::runtime_error::runtime_error;
};

namespace detail {

using Count = std::int64_t;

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
