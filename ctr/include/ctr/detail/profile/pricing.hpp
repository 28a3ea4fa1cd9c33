// A profile's third run, which begins a real gradient in little memory, and times the first part of its reversal.
#pragma once

#include "../reversal/gradient.hpp"
#include "tree.hpp"

namespace ctr::detail {

// `history` has the sizes that the first run measured.
template <class Tape, class Result, class MakeRoot>
Prices measure_prices(MakeRoot make_root, const Node& root, History& history, const Disk& disk, const Ranks& ranks) {
    Demand demand = history.root.most_of_this_run();
    Bytes snapshot = root.largest_checkpoint(true), checkpoint = snapshot ? snapshot : root.largest_checkpoint(false);
    Bytes step = demand.whole / Bytes(std::clamp<Count>(root.steps(), 1, 1024));
    history.is_checked = true;
    auto trial = [&](Bytes more_room) {
        Stopwatch stopwatch(step / 8 * 7);  // A lap has a whole step or more, so that it has each kind of work.
        Bytes bound = demand.least + 8 * checkpoint + root.segments[0].tape.most + more_room;
        try {
            gradient<Tape, Result>(make_root, {bound, nullptr, nullptr, &stopwatch}, history, ranks);
        } catch (const BoundError& error) {
            gradient<Tape, Result>(make_root, {error.needed, nullptr, nullptr, &stopwatch}, history, ranks);
        }
        return std::pair(stopwatch.price(Stopwatch::taping) + stopwatch.price(Stopwatch::sweeping),
                         stopwatch.price(Stopwatch::copying));
    };
    // Copies matter most under a tight bound, so they are priced in the mix that it brings. Marks inside a step then
    // take time to decide, which they mostly do not.
    auto [taping, copy] = trial(0);
    if (root.has_marks_in_steps()) taping = trial(std::min(2 * step, 16 * MiB)).first;
    ranks.agree_on(taping, copy);
    Prices prices{
        copy, std::max<Count>(0, Count(double(taping) * double(demand.whole) / 1000) - root.cost()), {}, disk.bound};
    if (!disk.folder.empty()) {
        prices.disk = measure_disk(disk, checkpoint, ranks);
        prices.disk->write += copy, prices.disk->read += copy;  // A snapshot is made before it is written.
    }
    return prices;
}

}  // namespace ctr::detail
