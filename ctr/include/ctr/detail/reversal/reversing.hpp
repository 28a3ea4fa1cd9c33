// The reverse sweep.
//
// A tool's own checkpoints record the inner tape on top of the outer one. The model pops the outer tape first, so this
// drives the reversal: it evaluates down to the top stretch, pops it, and records what it stands for.
#pragma once

#include "recording.hpp"

namespace ctr::detail {

template <class Tape>
class Reversing : public Recording<Tape> {
    using Base = Recording<Tape>;

protected:
    using Base::Base;
    using Base::frames, Base::meter, Base::stack, Base::passes, Base::id, Base::open;
    using typename Base::Kind, typename Base::Pass, typename Base::Real, typename Base::Value;

    virtual void record_again(Pass& pass, const Stretch<Tape>& stretch) = 0;

    void seed(Invocation<Tape>& call, const std::vector<Value>& adjoints) {
        std::size_t place = 0;
        this->for_each_active(call, Role::output,
                              [&](Real& output) { add_adjoint(Tape::identifier(output), adjoints.at(place++)); });
    }

    // Gives the adjoints of the numbers that entered the tape first.
    std::vector<Value> reverse() {
        this->is_first_sweep = false;
        Base::is_rerun = true;
        std::vector<Value> carried;  // The adjoints of the state, while that is off the tape.
        while (!stack.empty()) {
            auto timed = this->doing(Stopwatch::copying);
            auto entry = stack.pop();
            if (auto* entered = std::get_if<Enter<Tape>>(&entry)) {
                sweep_down_to(*entered, carried);
                if (has_timed_enough()) return {};
            } else if (auto* moved = std::get_if<TapeOnDisk>(&entry)) {
                read_back(*moved);
            } else if (auto* left = std::get_if<Leave>(&entry)) {
                std::size_t place = 0;
                for (Count source : left->sources.unpacked())
                    if (source) add_adjoint(source, carried.at(place++));
            } else {
                reopen(std::get<Stretch<Tape>>(entry), carried);
            }
        }
        // An external function need not list its inputs. One that had escaped from an inspected call shows here.
        if constexpr (renumbers<Tape>)
            if (Tape::has_adjoints(this->ring_start + 1, this->ring_start + this->ring_size + 1))
                throw bypasses_arguments("");
        return carried;
    }

private:
    bool has_timed_enough() const {
        bool has_enough = this->settings.stopwatch && this->settings.stopwatch->has_enough();
        if (this->settings.stopwatch) this->ranks.agree_on(has_enough);
        return has_enough;
    }

    void sweep_down_to(Enter<Tape>& entered, std::vector<Value>& adjoints) {
        auto timed = this->doing(Stopwatch::sweeping);
        Bytes bytes = this->settings.stopwatch ? meter.bytes() : 0;
        Tape::evaluate(entered.place.position);
        adjoints.resize(std::size_t(entered.numbers));
        for (Value& adjoint : adjoints) adjoint = Tape::adjoint(entered.first_identifier++);
        meter.cut_back(entered.place);
        if (this->settings.stopwatch) this->settings.stopwatch->count(Stopwatch::sweeping, bytes - meter.bytes());
    }

    void read_back([[maybe_unused]] const TapeOnDisk& moved) {
        if constexpr (writes_tape<Tape>) {
            Tape::set_last_identifier(moved.identifier_before);
            for (const DiskStore::Record& piece : moved.pieces) {
                std::string_view bytes = piece.read(this->buffer);
                this->expect(2 * bytes.size(), 0);
                Tape::append(bytes);
            }
            this->in_use();
        }
    }

    // A work array's stale identifier is harmless as long as nothing depends on it.
    void add_adjoint(Count identifier, const Value& adjoint) {
        if (adjoint == Value(0)) return;
        if (this->is_in_ring(identifier) || identifier > Tape::last_identifier()) throw bypasses_arguments("");
        Tape::adjoint(identifier) += adjoint;
    }

    void reopen(Stretch<Tape>& stretch, std::vector<Value>& adjoints) {
        Mark<Tape>& mark = *stretch.mark;
        Snapshot<Tape>& snapshot = stretch.snapshot;
        open = {{mark.caller, 0}, {mark.name, mark.place, stretch.first}};
        bool is_loop = snapshot.shell->steps.has_value();
        Bytes popped = Base::own_bytes(snapshot);
        snapshot.credit = Credit(is_loop ? std::min(popped, mark.site->footprint.changing) : popped + mark_bytes);
        mark.shell = snapshot.shell;
        mark.shape = snapshot.shell->shape();
        if (!mark.working_copy || mark.working_copy->shape() != mark.shape)
            mark.working_copy = this->shell_of(*snapshot.shell);
        Invocation<Tape>& call = *mark.working_copy;
        snapshot.image.restore(call, this->buffer, mark.site->last_image);

        Pass pass{call, *mark.site, 0, stretch.first, stretch.end};
        pass.mark = stretch.mark;
        pass.opening = std::move(snapshot);
        pass.is_reopened = true;
        pass.is_on_tape = false;
        passes = {&pass};
        this->open_frame(*mark.site, call, is_loop ? Kind::loop : Kind::call);
        frames.back().is_within_step = true;
        this->count_copy(pass);
        record_again(pass, stretch);
        this->close_frame(call, !is_loop);
        passes.clear();
        if (this->has_given_up) return;
        if (pass.step != stretch.end || call.digest() != stretch.digest) {
            Count steps = stretch.end - stretch.first;
            throw error_at(is_loop ? id_within(id(), step_name, stretch.first, steps) : id(), gives_other_values);
        }
        if (pass.is_on_tape) seed(call, adjoints);
    }
};

}  // namespace ctr::detail
