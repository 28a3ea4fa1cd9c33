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
    // A lap has a whole step or more, so that it has each kind of work.
    Stopwatch stopwatch(demand.whole / Bytes(std::clamp<Count>(root.steps(), 1, 1024)) / 8 * 7);
    // Copies matter most under a tight bound, so they are priced in the mix that it brings.
    Bytes bound = demand.least + 8 * checkpoint + root.segments[0].tape.most;
    history.is_checked = true;
    try {
        gradient<Tape, Result>(make_root, {bound, nullptr, nullptr, &stopwatch}, history, ranks);
    } catch (const BoundError& error) {
        gradient<Tape, Result>(make_root, {error.needed, nullptr, nullptr, &stopwatch}, history, ranks);
    }
    Count taping = stopwatch.price(Stopwatch::taping) + stopwatch.price(Stopwatch::sweeping),
          copy = stopwatch.price(Stopwatch::copying);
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
