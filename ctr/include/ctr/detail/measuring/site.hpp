// What is known of the calls that are made by one path of names, such as time/step/flux.
#pragma once

#include <map>

#include "../arguments/image.hpp"
#include "../clock.hpp"

namespace ctr::detail {

// The memory that recording a call takes.
struct Demand {
    Bytes whole = 0;    // With all inside it split.
    Bytes least = 0;    // The least in which it can be recorded and reversed.
    Bytes kept = 0;     // The least that it leaves on the stack if it is split.
    Bytes segment = 0;  // The longest from one mark to the next.

    static Demand of_segment(Bytes bytes) { return {bytes, bytes, bytes, bytes}; }

    void append(const Demand& next) {
        whole = std::min(no_bound, whole + next.whole);
        least = std::max(least, kept + next.least);
        kept += next.kept;
        segment = std::max(segment, next.segment);
    }

    // While this holds only steps, it has their sum as its whole, and else their largest.
    void add_steps(const Demand& step, Count count) {
        Bytes sum = std::min(no_bound, whole + times(count, step.whole));
        raise_to(step);
        whole = sum;
    }

    void raise_to(const Demand& other) {
        for (Bytes Demand::* size : {&Demand::whole, &Demand::least, &Demand::kept, &Demand::segment})
            this->*size = std::max(this->*size, other.*size);
    }
};

// About what the stack takes for each of its entries, and for each mark that has any.
inline constexpr Bytes entry_bytes = 224, mark_bytes = 384;

// What checkpointing a call or a loop takes.
struct Footprint {
    Bytes changing = 0;  // In each snapshot.
    Bytes once = 0;      // For all snapshots of a loop: its shell, its constants, and the fields that never change.
    Bytes leaving = 0;   // The identifiers of the state, as it leaves the tape.
    Bytes entering = 0;  // The outputs, as they enter it.

    Bytes whole() const { return changing + once + leaving + entering; }
};

class Site {
public:
    Demand expected;  // The most of any call, in this run of the program and the one before.
    Footprint footprint;
    Count visits = 0;  // Those that were measured, in this run.

    StepTime step_time;  // Of a loop.
    Scales scales;
    Image::Earlier last_image;
    std::optional<Bytes> unnamed_bytes;  // What a shell takes in members that `fields()` does not name.

    Site& callee(std::string_view name) {
        auto found = callees.find(name);
        return (found != callees.end() ? found : callees.try_emplace(std::string(name)).first)->second;
    }

    // In the least memory, all calls of a site are treated alike: each is checkpointed if the largest gains by that.
    bool gains_by_checkpoint(bool is_loop) const {
        return (is_loop ? expected.whole : expected.kept) > footprint.whole();
    }

    bool is_known() const { return visits || was_known; }
    Bytes smallest() const { return std::min(smallest_later, expected.whole); }

    // A cautious guess at the mean of the next few.
    Bytes typical() const { return recent ? recent + without(expected.whole, recent) / 4 : expected.whole; }

    // By how much the next call may pass all before it. That is more while few have been seen.
    Bytes headroom() const {
        Bytes while_new = was_known || !visits ? 0 : std::min(spread(), 4 * spread() / Bytes(visits));
        return std::max(while_new, std::min(std::max(spread(), spread_before), expected.whole / 8));
    }

    // What is called first often starts from zeros, and so tapes less. It says nothing of the spread.
    void learn(const Demand& demand, bool is_early) {
        ++visits;
        if (!is_early) {
            recent = recent ? (3 * recent + demand.whole + 3) / 4 : demand.whole;
            smallest_later = std::min(smallest_later, demand.whole);
        }
        most.raise_to(demand);
        expected.raise_to(demand);
    }

    // `pieces` are what followed each callee, up to the end of the next.
    void learn_rests(const std::vector<Demand>& pieces) {
        rests.resize(std::max(rests.size(), pieces.size()));
        Demand rest;
        for (std::size_t place = pieces.size(); place--;) {
            Demand later = std::exchange(rest, pieces[place]);
            rest.append(later);
            rests[place].raise_to(rest);
        }
    }

    // The most that has followed the callee in this place. Only the first few hundred are told apart.
    std::optional<Demand> rest_after(std::size_t place) const {
        if (!is_known()) return {};
        Demand rest;
        for (const auto* all : {&rests, &rests_before})
            if (!all->empty()) rest.raise_to((*all)[std::min(place, all->size() - 1)]);
        return rest;
    }

    // Segments too are told apart by their place.
    void learn_segment(std::size_t place, Bytes bytes) {
        if (place >= segments.size()) segments.resize(place + 1);
        segments[place] = std::max(segments[place], bytes);
    }

    Bytes segment_at(std::size_t place) const {
        auto of = [&](const std::vector<Bytes>& all) { return place < all.size() ? all[place] : 0; };
        return std::max(of(segments), of(segments_before));
    }

    // At its first call in a run. With another number of active values it is on another mesh, of which nothing is
    // known.
    void check_mesh(Count numbers) {
        if (std::exchange(first_numbers, numbers) != numbers) begin_run(false);
    }

    void begin_run(bool remembers = true) {
        if (visits || !remembers) {
            was_known = remembers;
            spread_before = remembers ? spread() : 0;
            expected = remembers ? most : Demand();
            rests_before = remembers ? rests : std::vector<Demand>();
            segments_before = remembers ? segments : std::vector<Bytes>();
        }
        most = {};
        rests.clear();
        segments.clear();
        visits = 0;
        smallest_later = no_bound;
        scales = {};
        last_image.clear();
        unnamed_bytes.reset();
        for (auto& [name, site] : callees) site.begin_run(remembers);
        if (!remembers) recent = 0;
    }

    const Demand& most_of_this_run() const { return most; }

private:
    std::map<std::string, Site, std::less<>> callees;
    Demand most;  // In this run.
    std::vector<Demand> rests, rests_before;
    std::vector<Bytes> segments, segments_before;
    bool was_known = false;
    Bytes recent = 0, smallest_later = no_bound, spread_before = 0;
    Count first_numbers = 0;

    Bytes spread() const { return without(most.whole, smallest_later); }
};

}  // namespace ctr::detail
