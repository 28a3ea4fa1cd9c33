// The adjoint under a scheme.
//
// A tool's own checkpoints record the inner tape on top of the outer one. The model pops the outer tape first, so this
// drives the reversal: it evaluates down to the top checkpoint, pops, and records what the checkpoint stands for.
// That is a loop over one stack, however deeply stretches nest.
#pragma once

#include <deque>

#include "session.hpp"

namespace ctr::detail {

template <class Tape>
class Obeying final : public Session<Tape> {
    using Base = Session<Tape>;
    using Base::id, Base::next_id, Base::open;
    using typename Base::Real, typename Base::Span;
    using Value = typename Tape::Value;

public:
    std::size_t peak = 0;

    Obeying() : Base(true) {}

    // The derivatives of the program's one output by each active value in its arguments.
    std::vector<Value> gradient(Invocation<Tape>& program, const Part& root) {
        program.copy_inputs();
        Count first_control = Tape::last_identifier() + 1;
        this->register_all(program, Role::argument);
        Count controls = Tape::last_identifier() + 1 - first_control;
        open = {{"", 0}};
        expect_callees(root);
        this->run(program);
        this->activate_outputs(program);
        check_all_made();

        seed(program, {Value(1)});
        while (!checkpoints.empty()) record_top_checkpoint();
        return reverse_to(this->start, first_control, controls);
    }

private:
    // What the scheme still expects of a caller: the pieces of `pending` from `base` up.
    struct Expected {
        std::size_t base;
        bool is_open;
    };

    const std::size_t bytes_before = Tape::bytes();
    std::vector<Expected> expected;
    std::vector<Piece> pending;
    std::deque<Checkpoint<Tape>> checkpoints;
    std::size_t checkpoint_bytes = 0;
    Parts own_parts;
    const Part* any_call = own_parts.call("", "", nullptr, true);

    void make(std::string_view name, Invocation<Tape>& call) override {
        this->check_recording();
        Piece piece = next(name);
        if (piece.length() > 1) throw error_at(next_id(name), "a stretch begins here, but this is no step of a loop");
        if (piece.is_checkpointed) return checkpoint(name, call, piece, false);
        record(name, call, *piece.part, [&] { call.steps ? make_steps(call, *call.steps) : this->run(call); });
    }

    void make_steps(Invocation<Tape>& loop, Count end) {
        for (Count step; (step = open.back().made) < end && loop.goes_on;) {
            Piece piece = next(step_name);
            if (piece.is_checkpointed)
                checkpoint(step_name, loop, piece, true);
            else
                record(step_name, loop, *piece.part, [&] { this->run(loop, step); });
        }
    }

    Piece next(std::string_view name) {
        if (pending.size() == expected.back().base) {
            if (expected.back().is_open) return Piece::of(any_call);
            throw mismatch(next_id(name), "the program makes it, but the scheme has no call here");
        }
        Piece piece = take_next(pending);
        if (const Part& first = *piece.part->first_call; !first.name.empty() && first.name != name)
            throw mismatch(next_id(name), "the program makes it where the scheme has " + in_quotes(first.id));
        return piece;
    }

    static Error mismatch(std::string_view call, const std::string& problem) {
        return error_at(call, problem + "; profile and solve again");
    }

    void expect_callees(const Part& call) {
        expected.push_back({pending.size(), call.is_open});
        if (!call.made_of.empty()) pending.push_back(Piece::of(call.made_of[0]));
    }

    void check_all_made() {
        if (std::size_t base = expected.back().base; pending.size() > base) {
            const Part* missed = nullptr;
            // Plain lists leave out the split calls before one that they name.
            for (; !missed || (missed->id.empty() && pending.size() > base);) {
                Piece& top = pending.back();
                if (top.part->kind == Part::repeat) top.times = 1;
                missed = take_next(pending).part->first_call;
            }
            throw mismatch(id(), "it ends after " + std::to_string(open.back().made) +
                                     " call(s), but the scheme goes on to " + in_quotes(missed->id));
        }
        expected.pop_back();
    }

    template <class Body>
    void record(std::string_view name, Invocation<Tape>& call, const Part& part, Body body) {
        this->enter(name);
        expect_callees(part);
        body();
        check_all_made();
        this->activate_outputs(call);
        open.pop_back();
    }

    void checkpoint(std::string_view name, Invocation<Tape>& call, Piece piece, bool is_of_steps) {
        this->check_apart(name, call);
        piece.is_checkpointed = false;
        Count place = open.back().made, end = place + piece.length();
        Checkpoint<Tape> kept{call.saved(), Checkpoint<Tape>::bytes_for(call), piece, id(), std::string(name), place,
                              is_of_steps, Tape::position()};
        kept.first_output = Tape::last_identifier() + 1;

        Base::listening = nullptr;
        Tape::set_recording(false);
        Count reached = end;
        if (is_of_steps)
            reached = call.run_steps(place, std::min(end, *call.steps));
        else
            call.run_whole();
        if (Tape::is_recording() || Tape::last_identifier() >= kept.first_output)
            throw this->switches_tape_on(next_id(name));
        Tape::set_recording(true);
        Base::listening = this;
        if (reached < end)
            throw mismatch(id(), "it ends after " + std::to_string(reached) + " step(s), but the scheme has more");

        open.back().made = end;
        kept.digest = call.digest();
        this->register_all(call, Role::output);
        kept.outputs = Tape::last_identifier() + 1 - kept.first_output;
        checkpoint_bytes += kept.bytes;
        checkpoints.push_back(std::move(kept));
    }

    // The memory has only grown since the last reversal, so this is where it peaks.
    std::vector<Value> reverse_to(const typename Tape::Position& position, Count first_input, Count inputs) {
        peak = std::max(peak, Tape::bytes() - bytes_before + checkpoint_bytes);
        Tape::evaluate(position);
        std::vector<Value> adjoints(static_cast<std::size_t>(inputs));
        for (Value& adjoint : adjoints) adjoint = Tape::adjoint(first_input++);
        Tape::reset(position);
        return adjoints;
    }

    void record_top_checkpoint() {
        Checkpoint<Tape> top = std::move(checkpoints.back());
        checkpoints.pop_back();
        std::vector<Value> adjoints = reverse_to(top.before, top.first_output, top.outputs);
        checkpoint_bytes -= top.bytes;

        open = {{top.caller, 0, top.place}};
        expected = {{0, false}};
        pending = {top.inside};
        Count length = top.inside.length();
        if (top.is_of_steps)
            make_steps(*top.saved, top.place + length);
        else
            make(top.name, *top.saved);
        if (top.saved->digest() != top.digest)
            throw error_at(id_within(top.caller, top.name, top.place, length), gives_other_values);
        seed(*top.saved, adjoints);
    }

    void seed(Invocation<Tape>& call, const std::vector<Value>& adjoints) {
        std::size_t place = 0;
        for (const Span& span : this->active_values(call, Role::output))
            for (const Real& output : span) Tape::adjoint(Tape::identifier(output)) += adjoints.at(place++);
    }
};

}  // namespace ctr::detail
