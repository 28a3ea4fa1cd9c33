// Keeps the resident memory near the bound.
//
// The tape and the heap each keep the pages that they once used, so their two peaks would add up. Pages are given back
// only when that sum would pass the bound, since it is slow to get them again.
#pragma once

#include <algorithm>

#include "../heap.hpp"
#include "../measuring/adapter.hpp"

namespace ctr::detail {

template <class Tape>
class Resident {
public:
    explicit Resident(Bytes most) : bound(most) {}

    // While the adjoints grow they are all resident, so under a small bound they get their room before anything else.
    void reserve() const {
        if constexpr (gives_pages_back<Tape>) Tape::reserve(std::min(bound, 16 * MiB));
    }

    // The tape and the heap are about to take these bytes, of which `coming` are not yet on the tape.
    void expect(Bytes tape, Bytes heap, Bytes coming) {
        heap_peak = std::max(heap_peak, heap);
        tape_checked = std::min(tape_checked, tape);
        heap_checked = std::min(heap_checked, heap);
        if (tape - tape_checked + heap - heap_checked < std::min(bound / 128, MiB)) return;
        tape_checked = tape, heap_checked = heap;
        if constexpr (gives_pages_back<Tape>) {
            Tape::reserve(coming + MiB);
            Bytes tape_peak = std::max(tape, Tape::resident_bytes());
            if constexpr (fetches_pages<Tape>)
                if (Bytes ahead = std::min(tape / 8, 2 * MiB); tape + ahead + heap_peak <= bound)
                    Tape::make_resident(ahead);
            if (tape_peak + heap_peak <= bound + std::max(bound / 32, 64 * KiB)) return;
            if (heap_peak - heap > bound / 64) give_back_free_heap(), heap_peak = heap;
            if (tape_peak + heap_peak > bound + bound / 64)
                Tape::keep_resident(std::max(tape, without(bound, heap_peak)));
        }
    }

private:
    static inline thread_local Bytes heap_peak = 0;  // Since the heap was last trimmed, over all gradients.
    const Bytes bound;
    Bytes tape_checked = 0, heap_checked = 0;
};

}  // namespace ctr::detail
