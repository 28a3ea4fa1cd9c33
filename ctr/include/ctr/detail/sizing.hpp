// A profile's first run, which is taped. Each segment is measured and dropped, so the whole tape need not fit.
//
// It also makes sure that the calls can be run again. Values get new identifiers as they pass into a call and out
// of it. So a call that reads an identifier which it did not make got the value in a way that no checkpoint would save.
#pragma once

#include <map>

#include "session.hpp"
#include "tree.hpp"

namespace ctr::detail {

class Identifiers {
public:
    // Those after `before`, up to `last`. Ranges overlap only once a tape has run out of numbers and begun anew.
    void add(Count before, Count last) {
        if (before >= last) return;
        for (auto range = ranges.lower_bound(before); range != ranges.end() && range->second <= last;) {
            before = std::min(before, range->second);
            last = std::max(last, range->first);
            range = ranges.erase(range);
        }
        ranges[last] = before;
    }

    bool has(Count identifier) const {
        auto range = ranges.lower_bound(identifier);
        return range != ranges.end() && range->second < identifier;
    }

private:
    std::map<Count, Count> ranges;  // From the last of each to the one before its first.
};

template <class Tape>
class Sizing final : public Session<Tape> {
    using Base = Session<Tape>;
    using typename Base::Real, typename Base::Span;

public:
    explicit Sizing(double share) : Base(true), tolerance(share) {}

    Node tree(Invocation<Tape>& program) {
        program.copy_inputs();
        this->open = {{"", 0}};
        frames.push_back({{std::string(root_id)}});
        this->register_all(program, Role::argument);
        this->run(program);
        this->activate_outputs(program);
        end_segment();
        check_own(program, Role::output);
        return std::move(frames.back().node);
    }

private:
    struct Frame {
        Node node;
        Identifiers own = {};
    };

    const double tolerance;
    std::vector<Frame> frames;
    typename Tape::Position segment_start = Tape::position();
    Count identifier_before = Tape::last_identifier();
    const std::size_t bytes_before = Tape::bytes();

    void make(std::string_view name, Invocation<Tape>& call) override {
        if (name.empty() || name.find_first_of("/@") != name.npos)
            throw error_at(this->next_id(name), "a name cannot be empty, or have a / or an @ in it");
        this->check_recording();
        this->check_apart(name, call);
        end_segment();
        check_own(call, Role::argument);
        call.copy_inputs();
        Node node = measure(name, call, bool(call.steps), [&] { call.steps ? measure_steps(call) : this->run(call); });
        frames.back().node.callees.push_back(std::move(node));
    }

    void measure_steps(Invocation<Tape>& loop) {
        for (Count step = 0; step < *loop.steps && loop.goes_on; ++step) {
            Node node = measure(step_name, loop, false, [&] { this->run(loop, step); });
            frames.back().node.add_step(std::move(node), tolerance);
        }
    }

    template <class Body>
    Node measure(std::string_view name, Invocation<Tape>& call, bool is_loop, Body body) {
        this->enter(name);
        frames.push_back({{std::string(name), is_loop, Checkpoint<Tape>::bytes_for(call)}});
        for (const Span& span : this->active_values(call, Role::argument))
            for (Real& value : span)
                if (Tape::identifier(value)) Tape::register_input(value);
        drop_tape();
        body();
        this->activate_outputs(call);
        end_segment();
        check_own(call, Role::output);
        Node node = std::move(frames.back().node);
        frames.pop_back();
        this->open.pop_back();
        this->register_all(call, Role::output);
        node.outputs = drop_tape();
        return node;
    }

    void end_segment() {
        std::size_t bytes = drop_tape();
        frames.back().node.segments.push_back({bytes});
    }

    // Gives the bytes. A loop has no code of its own to check, and so need not remember what its steps gave it.
    std::size_t drop_tape() {
        std::size_t bytes = Tape::bytes() - bytes_before;
        Count last = Tape::last_identifier();
        Frame& frame = frames.back();
        Tape::drop(segment_start, [&](Count read) {
            if (read && (read <= identifier_before || read > last) && !frame.own.has(read)) throw foreign_value();
        });
        if (!frame.node.is_loop) frame.own.add(identifier_before, last);
        segment_start = Tape::position();
        identifier_before = Tape::last_identifier();
        return bytes;
    }

    void check_own(Invocation<Tape>& call, Role role) {
        if (frames.back().node.is_loop) return;
        for (const Span& span : this->active_values(call, role))
            for (const Real& value : span)
                if (Count read = Tape::identifier(value); read && !frames.back().own.has(read)) throw foreign_value();
    }

    Error foreign_value() const {
        return error_at(this->id(),
                        "it uses an active value that is neither among its arguments nor an output of its callees, "
                        "such as a global variable or a member that fields() leaves out");
    }
};

}  // namespace ctr::detail
