// A gradient within a bound. If an attempt does not fit, the next knows more of the sizes, and keeps less.
#pragma once

#include <cstdio>
#include <cstdlib>

#include "attempt.hpp"

namespace ctr::detail {

// Each attempt settles one more level of nested calls.
inline constexpr int most_attempts = 16;

// What one program's earlier gradients have shown.
struct History {
    Site root;
    bool is_checked = false;
};

struct Request {
    Bytes bound;
    const Part* advice;
    DiskStore* disk;
    Stopwatch* stopwatch = nullptr;  // With one, it is a profile's trial, which ends early and gives no gradient.
};

// Ranks that decide each by itself would run different steps again, and their messages would no longer match.
inline void check_ranks_are_given(const Ranks& ranks) {
    for (const char* variable : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"})
        if (const char* launched = std::getenv(variable); launched && std::atoi(launched) > 1 && !ranks.take_largest)
            throw Error(
                "under MPI, include <ctr/mpi.hpp> and set Adjoint::ranks = ctr::ranks_of(MPI_COMM_WORLD), or of "
                "MPI_COMM_SELF if each rank takes a gradient of its own");
}

template <class Tape, class Result, class MakeRoot>
Result gradient(MakeRoot make_root, const Request& request, History& history, const Ranks& ranks) {
    auto [bound, advice, disk, stopwatch] = request;
    if (bound != no_bound && !stopwatch) check_ranks_are_given(ranks);
    Bytes shortfall = no_bound - bound;
    ranks.agree_on(shortfall);  // The smallest bound of any rank holds for all.
    bound = no_bound - shortfall;

    Bytes peak = 0;
    std::string call_at_peak;
    std::optional<std::uint64_t> digest;
    bool knows_all = false, is_first_run = !stopwatch;
    // A gradient from one tape is right whatever bypasses the arguments, so checks can wait until that does not fit.
    bool tries_one_tape = !history.is_checked && advice && !advice->has_checkpoint;
    for (int number = 0;; number += !std::exchange(tries_one_tape, false)) {
        bool is_later = number > 0, is_careful = is_later || (!history.is_checked && !tries_one_tape);
        bool is_strict = number > 1;
        auto program = make_root();
        Attempt<Tape> attempt({bound, std::exchange(is_first_run, false), is_careful, is_later, is_strict,
                               tries_one_tape, is_strict ? nullptr : disk, stopwatch},
                              ranks);
        auto adjoints = attempt.gradient(program, history.root, is_later ? nullptr : advice);
        if (std::exchange(digest, program.digest()).value_or(program.digest()) != digest)
            throw error_at("", gives_other_values);
        if (attempt.peak > peak) peak = attempt.peak, call_at_peak = attempt.call_at_peak;
        Bytes needed = history.root.most_of_this_run().least + attempt.beside_calls;
        if (!adjoints && needed > bound && attempt.has_measured_all) throw BoundError(bound, needed);
        if (!adjoints && is_strict && (knows_all || number == most_attempts))
            throw BoundError(bound, std::max({needed, attempt.peak, bound + bound / 16}));
        knows_all = attempt.has_measured_all;
        if (!adjoints) continue;

        history.is_checked = !tries_one_tape;
        if (peak > bound && ranks.is_first && !stopwatch)
            std::fprintf(stderr, "ctr: %s; for a moment %zu bytes were in use, and the bound is %zu\n",
                         error_at(call_at_peak, "it took more than could be foreseen").what(), peak, bound);
        return {Tape::value(*program.result), std::move(*adjoints), peak};
    }
}

}  // namespace ctr::detail
