// Where to cut a loop of equal steps, found while it runs.
//
// This is the binomial rule of Griewank and Walther's Revolve (ACM TOMS 26, 2000), but the room that no snapshot takes
// holds further taped steps. With room for m snapshots beside one step's tape, and no step run again more than r times,
//
//     reach(0, m) = the steps whose tape fits,    reach(r, m) = reach(r - 1, m) + reach(r, m - 1).
#pragma once

#include <algorithm>
#include <map>
#include <tuple>
#include <vector>

#include "../basics.hpp"

namespace ctr::detail {

// What one step's tape and one snapshot take, and the room for all of them.
struct Budget {
    Bytes tape, snapshot, room;

    Budget with(Bytes more) const { return {tape, snapshot, room + more}; }
    Count taped() const { return Count(room / tape); }
    bool has_snapshot() const { return room >= tape + snapshot; }
};

class Planner {
public:
    static constexpr double impossible = 1e18;

    struct Merge {
        std::size_t first;  // It joins this stretch and the next.
        double cost;        // The steps that it adds to the reversal.
    };

    // How many steps are run again.
    double cost(Count steps, const Budget& budget) { return cost(steps, budget, level_of(budget)); }

    // How often the step that is run most is run again.
    Count reruns(Count steps, const Budget& budget) {
        Count level = level_of(budget), count = 0;
        if (steps <= budget.taped()) return 0;
        if (level < 1) return steps;
        if (level == 1) return std::max<Count>(1, (steps - reach(0, 1) + reach(0, 0) - 1) / reach(0, 0));
        while (reach(++count, level) < steps) {
        }
        return count;
    }

    // The steps under the first snapshot. There must be more of them than can be taped.
    Count first_stretch(Count steps, const Budget& budget) {
        Count count = reruns(steps, budget), level = level_of(budget);
        if (level < 1) return steps - 1;
        return std::max<Count>(1, std::min(reach(count - 1, level), steps - reach(count - 1, level - 1)));
    }

    // The length at which stretches cost least for each step, if each has this price, counted in steps.
    Count period(const Budget& budget, double price) {
        Count level = level_of(budget), steps = std::max<Count>(1, budget.taped());
        for (Count count = 1; level > 0 && steps < most_repeats; steps = reach(count++, level))
            if (double(count) * double(steps) >= price + cost(steps, budget, level)) break;
        return steps;
    }

    // Of two or more stretches in a row, of which the first has the budget. Those after a merge get more room.
    // With `last_is_new`, the last has no room yet, and so no cost to compare with.
    Merge cheapest_merge(const std::vector<Count>& lengths, const Budget& budget, bool last_is_new) {
        Count top = std::max(level_of(budget), Count(lengths.size()) - 1 - last_is_new);  // As if they all fitted.
        auto cost_at = [&](Count steps, std::size_t place) { return cost(steps, budget, top - Count(place)); };
        Merge best{0, 8 * impossible};
        double later = 0;
        for (std::size_t first = lengths.size() - 1; first--;) {
            double second = last_is_new && first + 2 == lengths.size() ? 0 : cost_at(lengths[first + 1], first + 1);
            second = second < impossible ? second : 0;
            double own = cost_at(lengths[first], first);
            double added = cost_at(lengths[first] + lengths[first + 1], first) - (own < impossible ? own : 0) - second;
            if (added + later < best.cost) best = {first, added + later};
            later = std::min(impossible, later + cost_at(lengths[first + 1], first) - second);
        }
        return best;
    }

private:
    // More snapshots than this are counted in groups, which keeps the table small.
    static constexpr Count most_levels = 1 << 16, most_steps = Count(1) << 60;

    using Key = std::tuple<Bytes, Bytes, Bytes>;  // A tape, a level, and the room at level 0.
    using Table = std::vector<std::vector<Count>>;
    std::map<Key, Table> tables;
    Key key;
    Table* table = nullptr;

    // Also picks the table. It is negative if not even one step fits.
    Count level_of(const Budget& budget) {
        Bytes spare = without(budget.room, budget.tape), level = budget.snapshot;
        while (spare / level > Bytes(most_levels)) level *= 2;
        if (tables.size() > 16) tables.clear();
        key = {budget.tape, level, (1 + spare % level / budget.tape) * budget.tape};
        table = &tables[key];
        return budget.room < budget.tape ? -1 : Count(spare / level);
    }

    Count reach(Count count, Count level) {
        auto [tape, snapshot, lowest] = key;
        if (!count || !level) return Count((lowest + Bytes(level) * snapshot) / tape);
        if (level == 1) return reach(0, 1) + count * reach(0, 0);
        Table& rows = *table;
        if (Count(rows.size()) <= count) rows.resize(std::size_t(count) + 1);
        std::vector<Count>& row = rows[std::size_t(count)];
        if (Count(row.size()) <= level) reach(count - 1, level);
        for (auto next = Count(row.size()); next <= level; ++next)
            row.push_back(next ? std::min(most_steps, reach(count - 1, next) + row.back()) : reach(0, 0));
        return row[std::size_t(level)];
    }

    double cost(Count steps, const Budget& budget, Count level) {
        if (level < 0) return impossible;
        auto left = double(steps - reach(0, level));
        if (left <= 0 || (steps <= budget.taped() && level == level_of(budget))) return 0;
        if (level == 0) return impossible;
        if (level == 1) return left * (left / double(reach(0, 0)) + 1) / 2;
        for (Count count = 1; reach(count, level) < steps; ++count) left += double(steps - reach(count, level));
        return left;
    }
};

}  // namespace ctr::detail
