// What a scheme still expects of one caller.
#pragma once

#include <optional>

#include "parts.hpp"

namespace ctr::detail {

class Advice {
public:
    Advice() = default;  // None.
    explicit Advice(Piece piece) : pending{piece}, is_given(true) {}

    static Advice inside(const Part* call) {
        if (!call) return {};
        Advice advice = call->made_of.empty() ? Advice() : Advice(Piece::of(call->made_of[0]));
        advice.is_given = true;
        advice.is_open = call->is_open;
        advice.caller = call;
        return advice;
    }

    explicit operator bool() const { return is_given; }

    bool has_on_disk(Count segment) const { return caller && caller->tape_on_disk.count(segment); }

    // The next split call, joint call or stretch, unless the scheme has no more.
    std::optional<Piece> next() {
        static const Part* const any_call = [] {
            static Parts parts;
            return parts.call("", "", nullptr, true);
        }();
        if (taped_left) --*taped_left;
        if (!pending.empty()) return take_next(pending);
        return is_open ? std::optional(Piece::of(any_call)) : std::nullopt;
    }

    // How many calls are left, if none of them has a checkpoint.
    std::optional<Count> only_taped() {
        if (taped_left) return taped_left;
        for (const Piece& piece : pending)
            if (piece.is_checkpointed || (piece.part->has_checkpoint && piece.times > piece.part->taped_tail))
                return {};
        taped_left = 0;
        for (const Piece& piece : pending) {
            const auto& inner = piece.part->made_of;
            if (piece.part->kind != Part::series)
                *taped_left += piece.length();
            else
                for (auto each = inner.end() - piece.times; each != inner.end(); ++each) *taped_left += (*each)->length;
        }
        return taped_left;
    }

    // The first call that is left and has an id. Plain lists leave out the split calls before one that they name.
    std::optional<std::string> missed() {
        if (pending.empty()) return {};
        std::string id;
        while (id.empty() && !pending.empty()) {
            if (pending.back().part->kind == Part::repeat) pending.back().times = 1;
            id = take_next(pending).part->first_call->id;
        }
        return id;
    }

private:
    const Part* caller = nullptr;
    std::vector<Piece> pending;
    std::optional<Count> taped_left;
    bool is_given = false, is_open = false;
};

}  // namespace ctr::detail
