// The bytes of the tape, with those that its external functions keep on the heap.
#pragma once

#include <algorithm>

#include "../heap.hpp"
#include "adapter.hpp"

namespace ctr::detail {

template <class Tape>
class Meter {
public:
    struct Place {
        typename Tape::Position position;
        Bytes heap;
    };

    Bytes on_tape() const { return without(Tape::bytes(), tape_at_first); }
    Bytes on_heap() const { return heap; }
    Bytes bytes() const { return on_tape() + heap; }
    // The C library's caches make the same code seem to keep a little more or less each time.
    Bytes uncertainty() const { return has_seen_function ? 2 * KiB : 0; }
    Place place() const { return {Tape::position(), heap}; }

    void cut_back(const Place& to) {
        Tape::reset(to.position);
        heap = to.heap;
    }

    // A segment is the program's own code from one mark to the next. Asking the heap is slow, so until an external
    // function has been seen, that is only done for code that is new.
    void begin_segment(bool is_new) {
        start = place();
        bytes_at_start = bytes();
        if constexpr (has_external_functions<Tape>) {
            functions_at_start = Tape::external_functions();
            is_watching = is_new || has_seen_function;
            if (is_watching) heap_at_start = heap_in_use(), allocated_at_start = Tape::allocated_bytes();
        }
    }

    const Place& segment_start() const { return start; }
    bool has_functions() const { return functions() > 0; }
    bool has_shrunk() const { return bytes() < bytes_at_start; }

    // Ends a segment that stays, and gives its bytes.
    Bytes keep_segment() {
        if (Bytes least = hidden_bytes()) heap += least + (is_watching ? heap_growth() : 0);
        return bytes() - bytes_at_start;
    }

    // Ends a segment that `cut` takes off the tape. What that frees is just what the external functions kept.
    template <class Cut>
    Bytes cut_segment(Cut cut) {
        Bytes taped = bytes() - bytes_at_start, least = hidden_bytes(), before = least ? heap_in_use() : 0;
        cut();
        return taped + least + (least ? without(before, heap_in_use()) : 0);
    }

private:
    const Bytes tape_at_first = Tape::bytes();
    Place start = {Tape::position(), 0};
    Bytes heap = 0, bytes_at_start = 0, heap_at_start = 0, allocated_at_start = 0, functions_at_start = 0;
    Bytes last_growth = no_bound;
    bool is_watching = false, has_seen_function = false;

    // The tape itself may have grown on the heap, by an amount that it knows only roughly.
    Bytes heap_growth() {
        Bytes of_tape = 0;
        if constexpr (has_external_functions<Tape>) of_tape = Tape::allocated_bytes() - allocated_at_start;
        Bytes growth = without(heap_in_use(), heap_at_start + of_tape);
        return of_tape ? std::min(growth, last_growth) : last_growth = growth;
    }

    // The external functions of the segment.
    Bytes functions() const {
        if constexpr (has_external_functions<Tape>) return Tape::external_functions() - functions_at_start;
        return 0;
    }

    // The C library keeps small blocks in a cache, where they do not show. This stands for a function's record.
    Bytes hidden_bytes() {
        has_seen_function |= has_functions();
        return functions() * 256;
    }
};

}  // namespace ctr::detail
