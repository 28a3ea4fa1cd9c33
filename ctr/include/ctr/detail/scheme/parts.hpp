// A scheme as parts that are written once and used many times, as in `ctr/model/scheme/parts.py`, and the walk along
// them.
#pragma once

#include <algorithm>
#include <deque>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "../basics.hpp"

namespace ctr::detail {

// A part covers `length` consecutive calls of one caller. A joint call and a stretch are both a `checkpoint`.
struct Part {
    enum Kind { call, checkpoint, series, repeat, binomial, restarts } kind = call;
    std::vector<const Part*> made_of;  // For a call its callees, if it has any; for restarts `after`, then the unit.
    Count times = 1, snapshots = 0, length = 1;
    const Part* first_call = this;
    Count taped = 1;              // How many of its calls stand outside its checkpoints.
    Count taped_tail = 0;         // Of a series, how many of its last parts have no checkpoint.
    bool has_checkpoint = false;  // At any depth. Tape on the disk counts as one.
    bool is_on_disk = false;      // Of a checkpoint.
    bool tapes_wholly = true;     // Whether the calls outside its checkpoints have none inside them.

    std::string id, name;          // Of a call. They are empty if any call will do.
    bool is_open = false;          // Whether more callees may follow, all split. Plain lists do not name those.
    std::set<Count> tape_on_disk;  // The numbers of its segments that lie there.
};

// Its first item, the one after its last, and whether it lies on the disk.
using Checkpoint = std::tuple<Count, Count, bool>;

class Parts {
public:
    bool use_disk = false;

    Parts() = default;
    Parts(const Parts&) = delete;

    const Part* call(std::string id, std::string name, const Part* inside, bool is_open,
                     std::set<Count> tape_on_disk = {}) {
        use_disk |= !tape_on_disk.empty();
        Part& part = all.emplace_back();
        if (inside) part.made_of = {inside};
        part.has_checkpoint = (inside && inside->has_checkpoint) || !tape_on_disk.empty();
        part.tape_on_disk = std::move(tape_on_disk);
        part.tapes_wholly = !part.has_checkpoint;
        part.id = std::move(id);
        part.name = std::move(name);
        part.is_open = is_open;
        return &part;
    }

    const Part* add(Part::Kind kind, std::vector<const Part*> made_of, Count times = 1, Count snapshots = 0) {
        constexpr Count longest = most_repeats * most_repeats;
        Count length = 0, taped = 0;
        bool has_checkpoint = kind != Part::series && kind != Part::repeat;
        for (const Part* const& inner : made_of) {
            Count copies = &inner == &made_of.back() ? times : 1;
            if (inner->length > (longest - length) / copies) throw Error("it covers more calls than a tree can have");
            length += copies * inner->length;
            taped += copies * inner->taped;
            has_checkpoint |= inner->has_checkpoint;
        }
        Part& part = all.emplace_back();
        part.kind = kind;
        part.times = kind == Part::series ? Count(made_of.size()) : times;
        part.snapshots = snapshots;
        part.length = length;
        bool tapes_last_only = kind == Part::binomial || kind == Part::restarts;
        part.taped = kind == Part::checkpoint ? 0 : tapes_last_only ? made_of.back()->taped : taped;
        part.has_checkpoint = has_checkpoint;
        part.tapes_wholly = kind == Part::checkpoint || std::all_of(made_of.begin(), made_of.end(),
                                                                    [](auto* inner) { return inner->tapes_wholly; });
        if (kind == Part::series)
            part.taped_tail =
                std::find_if(made_of.rbegin(), made_of.rend(), std::mem_fn(&Part::has_checkpoint)) - made_of.rbegin();
        part.first_call = made_of.front()->first_call;
        part.made_of = std::move(made_of);
        return &part;
    }

    const Part* checkpoint(const Part* inside, bool is_on_disk) {
        add(Part::checkpoint, {inside});
        use_disk |= all.back().is_on_disk = is_on_disk;
        return &all.back();
    }

    // The items in turn, under these checkpoints.
    const Part* nested(const std::vector<const Part*>& items, std::vector<Checkpoint> checkpoints) {
        std::sort(checkpoints.begin(), checkpoints.end(), [](auto a, auto b) {
            return std::pair(std::get<0>(a), std::get<1>(b)) < std::pair(std::get<0>(b), std::get<1>(a));
        });
        struct Open {
            Count end;
            bool is_on_disk;
            std::vector<const Part*> items = {};
        };
        std::vector<Open> open = {{INT64_MAX, false}};
        auto next = checkpoints.begin();
        for (Count place = 0; place < Count(items.size()); ++place) {
            for (; next != checkpoints.end() && std::get<0>(*next) == place; ++next) {
                auto [first, end, is_on_disk] = *next;
                if (end > open.back().end) throw Error("two of its stretches cross");
                open.push_back({end, is_on_disk});
            }
            for (open.back().items.push_back(items[std::size_t(place)]); open.back().end == place + 1;) {
                const Part* part = checkpoint(add(Part::series, std::move(open.back().items)), open.back().is_on_disk);
                open.pop_back();
                open.back().items.push_back(part);
            }
        }
        return add(Part::series, std::move(open.back().items));
    }

private:
    std::deque<Part> all;
};

// A part, or a shorter one of its kind. Of a series, `times` counts the parts that are left.
struct Piece {
    const Part* part;
    Count times, snapshots;
    bool is_checkpointed;
    bool is_on_disk = false;

    static Piece of(const Part* part, bool is_checkpointed = false) {
        bool is_on_disk = !is_checkpointed && part->is_on_disk;
        for (; part->kind == Part::checkpoint; part = part->made_of[0]) is_checkpointed = true;
        return {part, part->times, part->snapshots, is_checkpointed, is_on_disk};
    }

    // It is only asked of a series while that is whole.
    Count length() const {
        if (part->times == times) return part->length;
        return part->length - (part->times - times) * part->made_of.back()->length;
    }
};

// How many steps can be reversed if none is run again more often than this, or any number from `enough` up.
inline Count most_steps(Count snapshots, Count reruns, Count enough) {
    Count steps = 1;
    for (Count taken = 1; taken <= std::min(snapshots, reruns) && steps < enough; ++taken)
        steps = steps * (std::max(snapshots, reruns) + taken) / taken;
    return steps;
}

// The steps under Revolve's first snapshot.
inline Count first_stretch(Count steps, Count snapshots) {
    Count too_few = 0;
    for (Count enough = steps; enough - too_few > 1;) {
        Count reruns = (too_few + enough) / 2;
        (most_steps(snapshots, reruns, steps) < steps ? too_few : enough) = reruns;
    }
    return std::min(most_steps(snapshots, too_few, steps), steps - most_steps(snapshots - 1, too_few, steps));
}

// Takes the next split call, joint call or stretch from the top of a stack of pieces, and leaves the rest there.
inline Piece take_next(std::vector<Piece>& pending) {
    Piece piece = pending.back();
    pending.pop_back();
    while (!piece.is_checkpointed && piece.part->kind != Part::call) {
        auto [part, times, snapshots, is_checkpointed, is_on_disk] = piece;
        const Part* unit = part->made_of.back();
        if (part->kind == Part::restarts) {
            pending.push_back(Piece::of(unit));
            piece = times > 1 ? Piece{part, times - 1, 0, true} : Piece::of(part->made_of[0], true);
        } else if (part->kind == Part::binomial && times > 1) {
            Count first = times <= snapshots + 1 ? 1 : first_stretch(times, snapshots);
            pending.push_back({part, times - first, snapshots - 1, false});
            piece = {part, first, snapshots, true};
        } else {
            if (times > 1) pending.push_back({part, times - 1, 0, false});
            piece = Piece::of(part->kind == Part::series ? part->made_of[std::size_t(part->times - times)] : unit);
        }
    }
    return piece;
}

}  // namespace ctr::detail
