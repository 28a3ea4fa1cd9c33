// A profile's first run, which inspects the whole program and makes a tree of its sizes.
#pragma once

#include "../measuring/measuring.hpp"
#include "tree.hpp"

namespace ctr::detail {

template <class Tape>
class Sizing final : public Measuring<Tape> {
    using Base = Measuring<Tape>;
    using Base::frames;
    using typename Base::Kind;

public:
    Sizing(Site& sizes, double share, const Ranks& together) : Base(true, together), tolerance(share), root(sizes) {}

    Node tree(Invocation<Tape>& program) {
        this->check_mesh(root, program);
        program.copy_inputs();
        this->open_frame(root, program, Kind::call, true, true);
        nodes.push_back({std::string(root_id)});
        this->renumber([&] { this->register_all(program, Role::argument); });
        this->run_measured(program, 0);
        this->check_own(program, Role::output);
        root.learn(frames.back().demand, false);
        Node& whole = nodes.back();
        Bytes controls = entry_bytes + times(this->count_active(program, Role::argument), this->input_bytes);
        // A gradient keeps half of the uncertainty free.
        whole.segments[0].tape.add(whole.segments[0].fixed = controls + 2 * this->agreed_uncertainty());
        return std::move(whole);
    }

private:
    const double tolerance;
    Site& root;
    std::vector<Node> nodes;  // One for each frame.

    void make(std::string_view name, Invocation<Tape>& call) override {
        this->end_segment_before(call);
        this->inspect(name, call);
        this->begin_segment();
    }

    void opened(std::string_view name) override {
        nodes.push_back({std::string(name), frames.back().kind == Kind::loop});
        if (nodes.back().is_loop) nodes.back().segments.emplace_back();
    }

    void ended_segment(Bytes bytes, Bytes) override { nodes.back().segments.push_back({bytes}); }

    void closing(Invocation<Tape>& call) override {
        Node node = std::move(nodes.back());
        nodes.pop_back();
        if (frames.back().kind == Kind::step) {
            node.checkpoint = frames.end()[-2].site->footprint.changing;
            return nodes.back().add_step(std::move(node), tolerance);
        }
        const Footprint& size = frames.back().site->footprint;
        node.checkpoint = size.whole();
        // What all snapshots share is the loop's own. One that may go on for longer keeps a snapshot to fall back on.
        bool falls_back = call.may_end_itself && !frames.back().is_within_step;
        if (node.is_loop) node.segments[0].tape.add(size.whole() - (falls_back ? 0 : size.changing));
        if (node.is_loop && !frames.back().is_within_step) node.segments[0].fixed = node.segments[0].tape.most;
        nodes.back().callees.push_back(std::move(node));
    }
};

}  // namespace ctr::detail
