// Where the time of a reversal goes. A profile reverses part of the program to find that out.
#pragma once

#include <utility>

#include "../clock.hpp"

namespace ctr::detail {

class Stopwatch {
public:
    enum Work { taping, sweeping, copying, other };

    // While it lives, time counts for this work. The stopwatch may be null.
    class Doing {
    public:
        Doing(Stopwatch* its, Work work) : watch(its), before(its ? its->turn_to(work) : other) {}
        Doing(const Doing&) = delete;

        ~Doing() {
            if (watch) watch->turn_to(before);
        }

    private:
        Stopwatch* watch;
        Work before;
    };

    // It takes a lap for each such amount of tape. The median of the laps is not moved by a pause of the process.
    explicit Stopwatch(Bytes bytes) : lap_bytes(bytes) {}

    // Of tape that was recorded or swept, or of a checkpoint that was stored or restored.
    void count(Work work, Bytes bytes) {
        if ((done[work] += bytes) < lap_bytes || work == copying) return;
        end_lap(work);
        if (work == sweeping) end_lap(copying), ++laps;
    }

    bool has_enough() const { return laps >= 128; }

    // In picoseconds for each byte.
    Count price(Work work) {
        if (!prices[work].median()) end_lap(work);
        return prices[work].median();
    }

private:
    const Bytes lap_bytes;
    Work current = other;
    Count since = now(), spent[other + 1] = {};
    Bytes done[other] = {};
    Time prices[other];
    int laps = 0;

    void end_lap(Work work) {
        turn_to(current);
        if (done[work]) prices[work].add(Count(1000.0 * double(spent[work]) / double(done[work])));
        spent[work] = 0, done[work] = 0;
    }

    Work turn_to(Work work) {
        Count time = now();
        spent[current] += time - std::exchange(since, time);
        return std::exchange(current, work);
    }
};

}  // namespace ctr::detail
