// Times, in nanoseconds unless they say otherwise.
#pragma once

#include <algorithm>
#include <chrono>
#include <vector>

#include "basics.hpp"

namespace ctr::detail {

inline Count now() {
    using namespace std::chrono;
    return duration_cast<nanoseconds>(steady_clock::now().time_since_epoch()).count();
}

// The median of samples spread over all copies, which a pause of the process does not move as it would a mean.
class Time {
public:
    void add(Count time) {
        if (seen++ % stride == 0) samples.push_back(time);
        if (samples.size() < most_samples) return;
        for (std::size_t each = 0; each < most_samples / 2; ++each) samples[each] = samples[2 * each];
        samples.resize(most_samples / 2);
        stride *= 2;
    }

    Count median() const {
        std::vector<Count> sorted = samples;
        std::sort(sorted.begin(), sorted.end());
        return sorted.empty() ? 0 : sorted[(sorted.size() - 1) / 2];
    }

private:
    static constexpr std::size_t most_samples = 64;
    std::vector<Count> samples;
    Count seen = 0, stride = 1;
};

// Of running one step without the tape. Until that has been seen, it is guessed from the steps that were taped.
class StepTime {
public:
    void add(Count time, bool is_taped) { (is_taped ? taped : untaped) = std::min(time, is_taped ? taped : untaped); }
    Count nanoseconds() const { return std::max<Count>(1, untaped < unknown ? untaped : taped / 4); }

private:
    static constexpr Count unknown = std::numeric_limits<Count>::max();
    Count taped = unknown, untaped = unknown;
};

}  // namespace ctr::detail
