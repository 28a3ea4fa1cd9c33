// A profile's second run, which is not taped. Any scheme tapes each call once, so what it adds are runs like this one.
#pragma once

#include "../session.hpp"
#include "tree.hpp"

namespace ctr::detail {

template <class Tape>
class Timing final : public Session<Tape> {
public:
    explicit Timing(const Ranks& together) : Session<Tape>(false, false, together) {}

    void add_times(Invocation<Tape>& program, Node& root) {
        time(program, root, 0);
        take_slowest(root);
    }

private:
    Node* current = nullptr;
    Count segment_start = 0;

    void make(std::string_view name, Invocation<Tape>& call) override {
        Node& caller = *current;
        std::size_t place = end_segment();
        if (place == caller.callees.size()) throw other_calls();
        Node& node = caller.callees[place];
        if (node.name != name || node.is_loop != bool(call.steps)) throw other_calls();
        this->enter(name);
        node.is_loop ? time_steps(call, node) : time(call, node, 0);
        this->open.pop_back();
        current = &caller;
        segment_start = now();
    }

    void time_steps(Invocation<Tape>& loop, Node& node) {
        Count step = 0;
        auto has_more = [&] { return step < *loop.steps && loop.goes_on; };
        for (Node& equal_steps : node.callees) {
            for (Count copy = 0; copy < equal_steps.repeat; ++copy) {
                if (!has_more()) throw other_calls();
                this->enter(step_name);
                time(loop, equal_steps, step++);
                this->open.pop_back();
            }
        }
        if (has_more()) throw other_calls();
    }

    void time(Invocation<Tape>& call, Node& node, Count step) {
        current = &node;
        segment_start = now();
        this->run(call, step);
        if (end_segment() != node.callees.size()) throw other_calls();
    }

    // Gives its number.
    std::size_t end_segment() {
        Count taken = now() - segment_start;
        if (Tape::is_recording()) throw this->switches_tape_on(this->id());
        auto segment = std::size_t(this->open.back().made);
        current->segments[segment].time.add(taken);
        return segment;
    }

    void take_slowest(Node& node) const {
        for (Segment& segment : node.segments) this->ranks.agree_on(segment.cost = segment.time.median());
        for (Node& callee : node.callees) take_slowest(callee);
    }

    Error other_calls() const {
        return error_at(this->id(), "it made other calls when it was run again. It must depend on its arguments alone");
    }
};

}  // namespace ctr::detail
