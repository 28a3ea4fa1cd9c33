// What waits for the reversal, beside the tape.
//
// A state leaves the tape, passes through one or more stretches, and enters the tape again. Between two stretches it
// has neither identifiers nor adjoints, so a snapshot is only its values, and any but the first of a chain can be
// dropped. A joint call is a stretch of one step.
#pragma once

#include <deque>
#include <variant>

#include "../measuring/meter.hpp"
#include "../scheme/parts.hpp"
#include "identifiers.hpp"
#include "planner.hpp"
#include "step_sizes.hpp"

namespace ctr::detail {

// One call or loop that the program has made.
template <class Tape>
struct Mark {
    Site* site;
    std::string caller, name;
    Count place;
    Charge charge;
    std::weak_ptr<Invocation<Tape>> shell = {};  // The latest. It serves all snapshots of its shape.
    std::uint64_t shape = 0;
    std::unique_ptr<Invocation<Tape>> working_copy = {};
    StepSizes sizes = {};
    Bytes step_bytes = 1;    // The room for one step's tape that its stretches count on.
    Count failed_step = -1;  // The last whose tape did not fit.
    bool is_finished = false;
    bool is_advised = true;  // False once the scheme has proved wrong about it.
};

template <class Tape>
struct Snapshot {
    Image image;
    std::shared_ptr<Invocation<Tape>> shell;
    Credit credit = Credit();
};

struct Leave {
    Identifiers sources;
};

template <class Tape>
struct Stretch {
    std::shared_ptr<Mark<Tape>> mark;
    Snapshot<Tape> snapshot;
    Count first, end;
    Bytes below;  // What was in use under its snapshot.
    std::optional<Piece> advice = {};
    bool advises_call = false;  // The advice is then the part of the whole call or loop, and else that of the steps.
    std::uint64_t digest = 0;   // Of the outputs at its end.
    bool is_on_disk = false;    // Its snapshot is written once its first steps have shown which fields are constant.

    void extend_to(Count later_end, std::uint64_t later_digest) {
        end = later_end;
        digest = later_digest;
        advice.reset();
    }
};

// The numbers have consecutive identifiers. With none, this only cuts the reverse sweep in two.
template <class Tape>
struct Enter {
    typename Meter<Tape>::Place place;
    Count first_identifier, numbers;
    Credit credit = Credit();
};

// A segment that has been cut off the tape.
struct TapeOnDisk {
    Count identifier_before;
    std::vector<DiskStore::Record> pieces;
};

template <class Tape>
class Stack {
public:
    using Content = std::variant<Leave, Stretch<Tape>, Enter<Tape>, TapeOnDisk>;

    // Consecutive stretches of one loop, in one place.
    struct Chain {
        std::size_t first;
        std::vector<Count> lengths;
    };

    bool empty() const { return entries.empty(); }
    std::size_t size() const { return entries.size(); }
    Content& top() { return entries.back().content; }
    Stretch<Tape>& top_stretch() { return std::get<Stretch<Tape>>(top()); }
    Stretch<Tape>& stretch(std::size_t place) { return std::get<Stretch<Tape>>(entries[place].content); }

    bool has_stretch() const {
        for (std::size_t place = 0; place < size(); ++place)
            if (is_stretch(place)) return true;
        return false;
    }

    bool is_stretch(std::size_t place) const { return std::holds_alternative<Stretch<Tape>>(entries[place].content); }

    std::size_t stretches_at_top() const {
        std::size_t count = 0;
        while (count < size() && is_stretch(size() - 1 - count)) ++count;
        return count;
    }

    // Places shift when stretches merge. A serial number says for good which entries came after it.
    Count take_serial() { return ++serial; }

    // The entries of what lies on the disk are not charged, or the memory would limit their number.
    void push(Content content, Bytes charged = entry_bytes) {
        entries.push_back({std::move(content), take_serial(), Charge(charged)});
    }

    void set_place(std::size_t place, bool is_on_disk) {
        stretch(place).is_on_disk = is_on_disk;
        entries[place].charge = Charge(is_on_disk ? 0 : entry_bytes);
    }

    void insert(std::size_t place, Count number, Content content) {
        entries.insert(at(place), {std::move(content), number, Charge(entry_bytes)});
    }

    Content pop() {
        Content content = std::move(top());
        entries.pop_back();
        return content;
    }

    // Erases the entries from that serial number on, but for some at the top. Gives the place where they were.
    std::size_t erase_since(Count number, std::size_t spared = 0) {
        std::size_t end = size() - spared, first = end;
        while (first && entries[first - 1].serial >= number) --first;
        if (first < end) entries.erase(at(first), at(end));
        return first;
    }

    // The chain that ends before this place. It may be empty.
    Chain chain_before(std::size_t end, bool is_on_disk = false) {
        Chain chain{end, {}};
        while (chain.first && is_stretch(chain.first - 1) && stretch(chain.first - 1).is_on_disk == is_on_disk)
            --chain.first;
        for (std::size_t each = chain.first; each < end; ++each)
            chain.lengths.push_back(stretch(each).end - stretch(each).first);
        return chain;
    }

    // Those in memory that have a snapshot to drop.
    std::vector<Chain> long_chains() {
        std::vector<Chain> chains;
        for (std::size_t end = size(); end;) {
            Chain chain = chain_before(end);
            end = chain.first - 1;  // Below each chain lies at least the entry of the controls.
            if (chain.lengths.size() > 1) chains.push_back(std::move(chain));
        }
        return chains;
    }

    // Drops the snapshot of the stretch after this one.
    void merge(std::size_t place) {
        stretch(place).extend_to(stretch(place + 1).end, stretch(place + 1).digest);
        entries.erase(at(place + 1));
    }

private:
    struct Entry {
        Content content;
        Count serial;
        Charge charge;
    };

    std::deque<Entry> entries;
    Count serial = 0;

    auto at(std::size_t place) { return entries.begin() + std::ptrdiff_t(place); }
};

}  // namespace ctr::detail
