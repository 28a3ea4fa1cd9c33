// One attempt at a gradient: the program's first sweep and its reversal, and the choice between split and joint.
#pragma once

#include "looping.hpp"

namespace ctr::detail {

template <class Tape>
class Attempt final : public Looping<Tape> {
    using Base = Looping<Tape>;
    using Base::frames, Base::stack, Base::scope, Base::room;
    using typename Base::Kind, typename Base::Pass, typename Base::Scope, typename Base::Value;

public:
    Bytes beside_calls = 0;  // The controls, and what cannot be measured exactly.

    Attempt(const Settings& given, const Ranks& together) : Base(given, together) {}

    // The derivatives of the program's one output by each active value in its arguments, unless it did not fit.
    std::optional<std::vector<Value>> gradient(Invocation<Tape>& program, Site& root, const Part* advice) {
        root.begin_run();
        this->check_mesh(root, program);
        program.copy_inputs();
        this->open_frame(root, program, Kind::call, false, this->checks_tape());
        this->enter(program, Role::argument);
        this->hand_over(program, Role::argument);
        beside_calls = this->in_use();
        this->within({Advice::inside(advice)}, [&] {
            auto timed = this->doing(Stopwatch::taping);
            this->run_taped(program, 0);
        });
        this->close_frame(program);
        beside_calls += this->agreed_uncertainty();
        if (this->has_given_up || (this->settings.is_one_tape && stack.has_stretch())) return {};
        this->seed(program, {Value(1)});
        std::vector<Value> adjoints = this->reverse();
        return this->has_given_up ? std::nullopt : std::optional(std::move(adjoints));
    }

private:
    void make(std::string_view name, Invocation<Tape>& call) override {
        this->end_segment_before(call);
        Site& site = frames.back().site->callee(name);
        if (!frames.back().is_inspected && site.gains_by_checkpoint(call.steps.has_value()) &&
            !is_planned(this->admitted_for(site)))
            this->insist_on(site.footprint.whole());
        frames.back().is_inspected ? this->inspect(name, call) : record(name, site, call);
        this->begin_segment();
    }

    // Whether a scheme has planned the room for what comes next, or it has been admitted as a whole.
    bool is_planned(Bytes admitted) const {
        bool is_admitted = admitted && scope->admitted != no_bound;
        return !this->is_bounded() ||
               (!frames.back().is_inspected && (is_admitted || (scope->advice && !this->is_scheme_void)));
    }

    // A segment cannot be interrupted, so it gets the room that it has taken before.
    void beginning_segment() override {
        const Site& site = *frames.back().site;
        this->expect(site.expected.segment, 0);
        if (is_planned(without(scope->admitted, frames.back().demand.whole))) return;
        Bytes bytes = site.segment_at(frames.back().after_callees.size());
        this->insist_on(this->passes.empty() ? bytes : std::min(bytes, this->passes.front()->longest));
    }

    void ended_segment(Bytes bytes, Bytes used) override {
        Base::ended_segment(bytes, used);
        if (frames.back().is_inspected || !scope->advice.has_on_disk(this->open.back().made)) return;
        if (this->is_scheme_void || this->spill_segment(bytes) || !this->is_bounded()) return;
        // All that follows was planned without this tape in memory. If it is new code, it must first be measured.
        this->is_scheme_void = true;
        if (!frames.back().site->is_known()) this->give_up();
    }

    void record(std::string_view name, Site& site, Invocation<Tape>& call) {
        std::optional<Piece> piece = this->next_advice(name);
        if (piece && piece->length() > 1)
            throw error_at(this->next_id(name), "a stretch begins here, but this is no step of a loop");
        if (piece && piece->part->kind != Part::call)
            piece = Piece{piece->part->first_call, 1, 0, true, piece->is_on_disk};
        Bytes admitted = piece && piece->part->has_checkpoint ? 0 : this->admitted_for(site);
        std::optional<Demand> rest;
        if (!admitted && this->is_bounded()) rest = frames.back().site->rest_after(frames.back().after_callees.size());
        Scope inner = admitted ? Scope{{}, scope->reserve, admitted} : scope_for(rest);

        this->open_callee(name, call, call.steps ? Kind::loop : Kind::call, false, this->checks_tape());
        this->check_own(call, call.steps ? Role::state : Role::input, 1);
        Pass pass{call, site, frames.size() - 1, 0, call.steps.value_or(1)};
        this->passes.push_back(&pass);
        bool is_measured = true;
        if (call.steps && pass.end > 0)
            this->run_loop(pass, piece, std::move(inner));
        else if (!call.steps)
            is_measured = run_one_call(pass, piece, std::move(inner));
        this->passes.pop_back();
        if (pass.mark) pass.mark->is_finished = true;
        pass.taped.clear();

        this->close_frame(call, is_measured);
        if (pass.is_swept) return this->renumber([&] { this->register_all(call, Role::output); });
        // A scheme allows for code that has not been seen yet, but only if it has been followed.
        Bytes kept_after = rest ? rest->kept : this->has_left_scheme ? site.expected.segment : 0;
        if (!admitted && this->is_bounded())
            this->make_room(kept_after + (pass.is_on_tape ? 0 : site.footprint.entering));
        if (!pass.is_on_tape) this->enter(call, Role::output);
        this->hand_over(call, Role::output);
    }

    // The rest of the caller gets the room for its whole tape, or else half of what there is.
    Scope scope_for(const std::optional<Demand>& rest) {
        if (!this->is_bounded()) return {};
        if (!rest) return {{}, scope->reserve + room() / 32, 0, true, false, scope->needed_after};
        Bytes least = std::min(rest->least, rest->whole);
        Bytes reserve = scope->reserve + std::max(least, std::min(rest->whole, room() / 2));
        return {{}, reserve, 0, scope->is_reserve_guessed, false, std::max(least, rest->kept + scope->needed_after)};
    }

    // Says whether the call was measured.
    bool run_one_call(Pass& pass, const std::optional<Piece>& piece, Scope inner) {
        const Site& site = pass.site;
        Bytes checkpoint = site.footprint.whole();
        if (piece) inner.advice = Advice::inside(piece->part);
        bool is_joint = piece && piece->is_checkpointed;
        if (!is_joint && !inner.admitted && this->is_bounded()) {
            if (site.is_known())
                is_joint = !can_split(site, piece ? piece->part : nullptr, inner);
            else if (!piece && this->fits(checkpoint + 2 * this->longest_segment))
                return try_call(pass, std::move(inner)), true;
            else if (!piece)
                is_joint = checkpoint < this->longest_segment || this->fits(checkpoint);
        }
        if (!is_joint) return tape_call(pass, std::move(inner)), true;
        this->begin_stretch(pass, this->make_room_for_checkpoint(pass, piece && piece->is_on_disk));
        bool is_measured = this->run_call(pass);
        stack.top_stretch().advice = piece;
        return is_measured;
    }

    bool can_split(const Site& site, const Part* advice, Scope& inner) {
        if (this->settings.is_strict) return !site.gains_by_checkpoint(false);
        const Demand& demand = site.expected;
        Bytes free = room(), checkpoint = site.footprint.whole();
        if (advice && advice->has_checkpoint && std::max(demand.least, demand.kept + inner.needed_after) <= free)
            return true;
        Bytes reserve = inner.is_reserve_guessed ? std::max(inner.reserve, free / 2) : inner.reserve;
        if (advice && !advice->has_checkpoint && demand.whole + inner.needed_after <= free) reserve = 0;
        this->has_left_scheme |= !advice;
        if ((this->may_keep_tape() || demand.whole <= checkpoint) && demand.whole + reserve <= free)
            return inner.admitted = demand.whole, true;
        if (demand.kept <= checkpoint) return this->make_room(demand.kept), true;
        // A call that is nearly the whole program gains nothing by being joint, if its own marks can make it fit.
        return this->may_keep_tape() && inner.reserve <= free / 4 && demand.least <= free / 2;
    }

    // A call of unknown size is taped with a snapshot to fall back on. It may keep half of the room, unless a loop in
    // it has already fitted itself to that.
    void try_call(Pass& pass, Scope inner) {
        Bytes checkpoint = pass.site.footprint.whole();
        Bytes free = room();
        bool had_loop = std::exchange(scope->has_loop, false);
        Credit as_if_popped(checkpoint - pass.site.footprint.entering);
        this->begin_taping(pass, true);
        tape_call(pass, std::move(inner));
        Bytes left = room(), taken = without(free, left);
        bool is_too_large =
            scope->has_loop ? left < this->longest_segment : left < std::max(taken, 2 * this->longest_segment);
        if (pass.is_on_tape && !pass.taped.empty() && is_too_large && taken > 2 * checkpoint) this->drop_taped(pass);
        scope->has_loop |= had_loop;
    }

    void tape_call(Pass& pass, Scope inner) {
        this->begin_taping(pass, false);
        auto timed = this->doing(Stopwatch::taping);
        this->within(std::move(inner), [&] { this->run_taped(pass.call, 0); });
        this->finish_taping(pass);
    }

    void record_again(Pass& pass, const Stretch<Tape>& stretch) override {
        std::optional<Piece> advice = pass.mark->is_advised ? stretch.advice : std::nullopt;
        if (pass.call.steps) {
            Advice steps = !advice                ? Advice()
                           : stretch.advises_call ? this->advice_for(advice->part, pass.end)
                                                  : Advice(*advice);
            return this->run_pass(pass, {std::move(steps)});
        }
        const Demand& demand = pass.site.expected;
        if (!this->make_room(demand.least) && pass.mark->failed_step == 0) return this->give_up();
        Scope outer;
        scope = &outer;
        Bytes admitted = this->may_keep_tape() && this->fits(demand.whole) ? demand.whole : 0;
        tape_call(pass, {Advice::inside(advice ? advice->part : nullptr), 0, admitted});
        scope = nullptr;
    }
};

}  // namespace ctr::detail
