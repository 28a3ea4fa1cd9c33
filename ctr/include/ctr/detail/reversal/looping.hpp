// Which steps of a loop are taped, and where its snapshots stand.
//
// The scheme is followed while what it says fits. Without it, a loop of known length is cut by the planner. One that
// ends itself tapes its first steps while there is room, and then takes snapshots. When those fill the room, it drops
// the one whose loss costs least, or some of the tape. So any length is reversed at nearly the least cost.
#pragma once

#include "../scheme/advice.hpp"
#include "two_level.hpp"

namespace ctr::detail {

template <class Tape>
class Looping : public TwoLevel<Tape> {
    using Base = TwoLevel<Tape>;

protected:
    using Base::Base;
    using Base::frames, Base::stack, Base::planner, Base::settings, Base::id, Base::room, Base::mark_of,
        Base::run_stretch;
    using typename Base::Kind, typename Base::Pass;

    // What the marks inside one open call, step or loop go by.
    struct Scope {
        Advice advice;
        Bytes reserve = 0;   // The room that the tape must leave to the rest of the callers.
        Bytes admitted = 0;  // So much is known to fit, with all inside it split.
        bool is_reserve_guessed = false, has_loop = false;
        Bytes needed_after = 0;  // The least that the rest of the callers can do with.
        Count most_taped = until_done;
    };

    Scope* scope = nullptr;
    bool has_left_scheme = false, is_scheme_void = false;

    bool is_bounded() const { return settings.bound != no_bound; }
    bool may_keep_tape() const { return !settings.is_strict && (!settings.is_frugal || !this->is_first_sweep); }

    // What is left of the admitted bytes, if another such call fits into them.
    Bytes admitted_for(const Site& callee) const {
        Bytes left = without(scope->admitted, frames.back().demand.whole);
        if (scope->admitted == no_bound) return no_bound;
        return callee.is_known() && callee.smallest() <= left ? left : 0;
    }

    std::optional<Piece> next_advice(std::string_view name) {
        if (is_scheme_void) scope->advice = {};
        if (!scope->advice) return {};
        std::optional<Piece> piece = scope->advice.next();
        const Part* first = piece ? piece->part->first_call : nullptr;
        if (first && (first->name.empty() || first->name == name)) return piece;
        differs(this->next_id(name), first ? "the program makes it where the scheme has " + in_quotes(first->id)
                                           : "the program makes it, but the scheme has no call here");
        return {};
    }

    // Without a bound there is nothing else to go by.
    void differs(std::string_view call, const std::string& problem) {
        if (!is_bounded()) throw error_at(call, problem + "; solve again, for a scheme that carries its bound");
        scope->advice = {};
    }

    template <class Body>
    void within(Scope inner, Body body) {
        Scope* outer = std::exchange(scope, &inner);
        body();
        if (auto missed = is_bounded() ? std::nullopt : inner.advice.missed())
            differs(id(), "it ends after " + std::to_string(this->open.back().made) +
                              " call(s), but the scheme goes on to " + in_quotes(*missed));
        if ((scope = outer)) outer->has_loop |= inner.has_loop;
    }

    // The advice for a loop whose length is known, unless the scheme is for another length.
    Advice advice_for(const Part* loop, Count steps) const {
        Count advised = loop && !loop->made_of.empty() ? loop->made_of[0]->length : 0;
        bool is_other = loop && (loop->is_open ? advised > steps : advised != steps);
        return is_bounded() && is_other ? Advice() : Advice::inside(loop);
    }

    // Whether the disk has room for it. The one that the pass was reopened from may be there already.
    bool fits_on_disk(const Pass& pass) const {
        if (!this->disk) return false;
        return (pass.opening && pass.opening->image.is_on_disk()) || this->disk_room() >= pass.site.footprint.changing;
    }

    // For a call or a whole loop. Says whether the checkpoint goes to the disk.
    bool make_room_for_checkpoint(const Pass& pass, bool is_advised_for_disk) {
        const Footprint& size = pass.site.footprint;
        bool is_for_disk = is_advised_for_disk && fits_on_disk(pass);
        if (this->make_room(size.whole() - (is_for_disk ? size.changing : 0))) return is_for_disk;
        return fits_on_disk(pass);
    }

    void run_loop(Pass& pass, const std::optional<Piece>& piece, Scope inner) {
        const Part *loop = piece ? piece->part : nullptr,
                   *steps = loop && !loop->made_of.empty() ? loop->made_of[0] : nullptr;
        if (piece && piece->is_checkpointed) {
            run_stretch(pass, pass.end, make_room_for_checkpoint(pass, piece->is_on_disk));
            stack.top_stretch().advice = piece;
            stack.top_stretch().advises_call = true;
            return;
        }
        inner.has_loop = true;
        inner.advice = pass.call.may_end_itself ? Advice::inside(loop) : advice_for(loop, pass.end);
        // A scheme tapes the last steps, which a shorter run never reaches. Taping the first costs hardly more.
        if (is_bounded() && loop && pass.call.may_end_itself && !frames.back().is_within_step &&
            (!steps || (steps->length != pass.end && steps->tapes_wholly && steps->taped > steps->length / 10))) {
            inner.advice = {};
            if (inner.is_reserve_guessed) inner = {{}, scope->reserve, 0, false, true};
            if (steps && steps->taped < steps->length) inner.most_taped = steps->taped;
        }
        run_pass(pass, std::move(inner));
    }

    void run_pass(Pass& pass, Scope inner) {
        auto timed = this->doing(Stopwatch::other);  // A scheme saves the planning.
        Site& step = pass.site.callee(step_name);
        within(std::move(inner), [&] {
            while (pass.step < pass.end && pass.call.goes_on &&
                   !(pass.is_swept && !this->is_first_sweep && this->has_given_up)) {
                if (pass.is_swept)
                    this->inspect_step(pass.call, pass.step++, false);
                else if (scope->advice && follow_advice(pass, step))
                    continue;
                else if (Bytes admitted = pass.is_on_tape ? admitted_for(step) : 0)
                    tape_step(pass, nullptr, admitted);
                else if (can_only_tape(pass))
                    tape_step(pass, nullptr, 0);
                else if (frames.back().is_within_step ? !step.is_known() : !step.visits)
                    tape_first_step(pass);
                else if (pass.is_reopened || !pass.call.may_end_itself)
                    cut_known_rest(pass, step);
                else
                    cut_ahead(pass, step);
            }
            // Snapshots can still be dropped when the loop has ended, but its tape cannot.
            while (!pass.taped.empty() && !scope->advice && !pass.is_reopened &&
                   !this->fits(without(scope->reserve, thinnable(pass))))
                this->drop_taped(pass);
        });
    }

    // After a call or step has been taped. If it did not fit, it gets one more try, with its size known.
    void finish_taping(Pass& pass) {
        ++pass.step;
        if (!pass.is_abandoned) return;
        this->drop_taped(pass);
        Mark<Tape>& mark = mark_of(pass);
        mark.is_advised = false;
        scope->advice = {};
        if (pass.is_reopened && std::exchange(mark.failed_step, pass.step - 1) == pass.step - 1) this->give_up();
    }

private:
    void tape_step(Pass& pass, const Part* advice, Bytes admitted, bool takes_snapshot = false) {
        this->begin_taping(pass, takes_snapshot);
        this->open_callee(step_name, pass.call, Kind::step, false, this->checks_tape());
        Bytes left = scope->reserve + (scope->is_reserve_guessed ? frames.back().site->expected.segment : 0);
        auto timed = this->doing(Stopwatch::taping);
        within({Advice::inside(advice), left, admitted, false, false, scope->needed_after},
               [&] { this->run_taped(pass.call, pass.step); });
        this->note_step(pass, pass.step, this->close_frame(pass.call));
        finish_taping(pass);
    }

    // A loop over a large state may tape so little that it fits where its first snapshot does not.
    bool can_only_tape(Pass& pass) {
        if (!pass.is_on_tape || pass.is_reopened || !pass.taped.empty()) return false;
        Bytes snapshot = pass.site.footprint.whole(), tape = pass.site.expected.whole;
        if (!pass.site.is_known()) return !this->make_room(pass.site.footprint.changing);
        return tape <= snapshot && (settings.is_strict || !this->fits(snapshot + tape));
    }

    // Its size is not known yet. All inside it is split, as long as that leaves half of the room.
    void tape_first_step(Pass& pass) {
        Bytes snapshot = pass.site.footprint.whole();
        this->make_room(snapshot + this->longest_segment);
        Bytes free = without(room(), snapshot);
        if (!may_keep_tape() && !pass.is_reopened) return run_stretch(pass, 1);
        if (!pass.is_reopened && free < 2 * this->longest_segment) return run_stretch(pass, 1);
        pass.trial_limit = is_bounded() ? settings.bound - free / 2 : no_bound;
        Count began = now();
        tape_step(pass, nullptr, no_bound, pass.is_on_tape && is_bounded());
        pass.site.step_time.add(now() - began, true);
        pass.trial_limit = no_bound;
    }

    Bytes thinnable(const Pass& pass) {
        if (pass.is_on_tape) return 0;
        return times(Count(without(stack.chain_before(stack.size()).lengths.size(), 1)), pass.site.footprint.changing);
    }

    // Runs steps that will be taped in one go. A tape beyond the processor's cache is slower to write and to sweep, so
    // they are cut into short stretches, as long as their snapshots take a negligible share of the memory.
    void run_for_tape(Pass& pass, const Site& step, Count count, bool begins_stretch = true) {
        Count end = pass.step + std::min(count, pass.end - pass.step);
        Bytes snapshot = pass.site.footprint.changing;
        auto longest = [&] {
            Bytes tape = std::max<Bytes>(1, step.expected.whole);
            if (!step.is_known()) return Count(1);
            bool is_cheap = snapshot <= short_tape / 128 && pass.borrowed + snapshot <= settings.bound / 128;
            return is_cheap && times(count, tape) > 4 * short_tape ? Count(short_tape / tape + 1) : until_done;
        };
        if (begins_stretch) run_stretch(pass, std::min(count, longest()));
        while (pass.step < end && pass.call.goes_on) {
            if (Count more = longest() - (pass.step - stack.top_stretch().first); more > 0 || !step.is_known()) {
                this->run_steps(pass, std::clamp<Count>(more, 1, end - pass.step));
            } else {
                pass.borrowed += snapshot;
                run_stretch(pass, std::min(end - pass.step, longest()));
            }
        }
    }

    Steps sizes_of(Pass& pass, const Site& step, Count first, Count end) const {
        return (pass.mark ? pass.mark->sizes : no_sizes).between(first, end, step);
    }

    static Bytes entering(const Pass& pass) { return pass.is_on_tape ? 0 : pass.site.footprint.entering; }

    // What a snapshot takes beyond its changing fields, if it is taken now, and the way back to the tape.
    Bytes links(const Pass& pass) const {
        const Footprint& size = pass.site.footprint;
        bool lacks_shell = !pass.mark || pass.mark->shell.expired();
        this->ranks.agree_on(lacks_shell);
        return size.entering + (pass.is_on_tape ? size.leaving : 0) + (lacks_shell ? size.once : 0);
    }

    // A tree has the links of one chain for each loop. A scheme that tapes steps between two stretches makes another,
    // and pays for its links by running one of those steps as a stretch too.
    bool can_leave_chain(Pass& pass, const Site& step, bool is_plain) const {
        const Footprint& size = pass.site.footprint;
        if (pass.is_on_tape || pass.is_reopened) return true;
        if (pass.saved >= size.entering + size.leaving) return pass.saved -= size.entering + size.leaving, true;
        pass.saved += without(std::min(step.smallest(), is_plain ? no_bound : step.expected.kept), size.changing);
        return false;
    }

    // Says whether it made a move.
    bool follow_advice(Pass& pass, const Site& step) {
        std::optional<Count> only_taped = is_bounded() ? scope->advice.only_taped() : std::nullopt;
        std::optional<Piece> piece = next_advice(step_name);
        if (!piece) return false;
        Count length = piece->length(), after = pass.step + length;
        bool is_plain = !piece->is_checkpointed && !piece->part->has_checkpoint;
        // A step that the scheme tapes pays for the snapshots of short stretches.
        if (pass.borrowed && !piece->is_checkpointed && !pass.is_on_tape) {
            pass.borrowed = without(pass.borrowed, std::max<Bytes>(1, is_plain ? step.smallest() : step.expected.kept));
            return this->run_steps(pass, 1), true;
        }
        if (is_bounded() && !only_taped && !piece->is_checkpointed && !can_leave_chain(pass, step, is_plain))
            piece->is_checkpointed = true, is_plain = false;
        bool is_for_disk = piece->is_checkpointed && piece->is_on_disk && fits_on_disk(pass);
        Bytes admitted = 0;
        if (is_bounded() && step.visits) {
            Count taped = std::clamp<Count>(only_taped.value_or(1), 1, pass.end - pass.step);
            Steps steps = sizes_of(pass, step, pass.step, pass.step + taped);
            Bytes needed = piece->is_checkpointed ? (is_for_disk ? 0 : pass.site.footprint.changing) + links(pass)
                                                  : steps.headroom + entering(pass) +
                                                        (is_plain ? steps.sum + scope->needed_after : steps.least);
            if (!this->fits(needed)) return scope->advice = {}, false;
            if (is_plain) admitted = sizes_of(pass, step, pass.step, after).whole;
        }
        if (!piece->is_checkpointed) {
            bool falls_back = is_bounded() && pass.call.may_end_itself && !pass.step && !frames.back().is_within_step;
            return tape_step(pass, piece->part, admitted, falls_back), true;
        }
        Count first = pass.step;
        bool is_one_tape = is_bounded() && !is_for_disk && !piece->part->has_checkpoint;
        is_one_tape ? run_for_tape(pass, step, length) : run_stretch(pass, length, is_for_disk);
        mark_of(pass).step_bytes = std::max<Bytes>(1, step.expected.least);
        piece->is_checkpointed = piece->is_on_disk = false;
        if (pass.step < after)
            differs(id(), "it ends after " + std::to_string(pass.step) + " step(s), but the scheme has more");
        else if (stack.top_stretch().first == first)
            stack.top_stretch().advice = piece;
        return true;
    }

    // A step with marks inside can do with less than its whole tape, at the price of running some of it again.
    Budget budget_for(Pass& pass, const Steps& steps, Count count, Bytes free, Bytes below = 0) {
        Bytes usable = without(free, links(pass)), snapshot = pass.site.footprint.changing;
        // Near the least memory, room for a larger step would take all the snapshots, and the time would grow as a
        // square.
        usable -= std::min({steps.headroom, without(usable + below, steps.least) / snapshot / 4 * snapshot, usable});
        has_left_scheme = true;
        Budget best{std::max<Bytes>(1, steps.mean), snapshot, without(usable, steps.whole - steps.mean)};
        if (steps.least < steps.whole) {
            double least_cost = planner.cost(count, best.with(below));
            Bytes smallest = std::max(steps.least, (usable + below) / 4);
            Budget budget{steps.whole, snapshot, usable};
            while (budget.tape > (least_cost < Planner::impossible ? smallest : steps.least)) {
                budget.tape = std::max<Bytes>({1, steps.least, budget.tape / 2});
                double inside = 1.25 - double(budget.tape) / double(steps.whole);
                double cost = planner.cost(count, budget.with(below)) + inside * double(count);
                if (cost < least_cost || least_cost >= Planner::impossible) least_cost = cost, best = budget;
                if (budget.tape == 1) break;
            }
        }
        mark_of(pass).step_bytes = best.tape;
        return best;
    }

    Bytes reserve(const Steps& steps) const { return scope->reserve + (scope->is_reserve_guessed ? steps.whole : 0); }

    void cut_known_rest(Pass& pass, const Site& step) {
        Count left = pass.end - pass.step;
        Steps steps = sizes_of(pass, step, pass.step, pass.end);
        Bytes free = room();
        if (may_keep_tape() && steps.sum + steps.headroom + reserve(steps) + entering(pass) <= free)
            return tape_step(pass, nullptr, sizes_of(pass, step, pass.step, pass.step + 1).whole);

        Budget budget = budget_for(pass, steps, left, free);
        if (pass.is_on_tape && !pass.taped.empty()) {
            const auto& taped = pass.taped.back();
            Bytes freed = without(settings.bound - free, taped.in_use) +
                          (taped.snapshot && !taped.snapshot->credit.amount() ? budget.snapshot : 0);
            if (planner.cost(pass.end - taped.first, budget.with(freed)) < planner.cost(left, budget))
                return this->drop_taped(pass);
        }
        if (left == 1 && pass.is_reopened) return tape_last_step(pass, steps, free);
        if (this->is_first_sweep && takes_room_from_others(pass, left, budget)) return;
        if (this->cut_for_disk(pass, budget)) return;
        if (pass.is_reopened && pass.step == pass.first && is_worth_a_snapshot_below(left, budget)) return;

        // The stretch at the top may be shorter than it should be, or the only one that there is room for.
        if (!pass.is_on_tape && pass.step > pass.first) {
            Count done = pass.step - stack.top_stretch().first;
            Budget with_top = budget.with(budget.snapshot);
            if (!stack.top_stretch().is_on_disk && left + done > with_top.taped())
                if (Count more = planner.first_stretch(left + done, with_top) - done; more > 0)
                    return done + more <= with_top.taped() ? run_for_tape(pass, step, more, false)
                                                           : this->run_steps(pass, more);
            if (!budget.has_snapshot() && !pass.is_reopened) return this->run_steps(pass, left);
        }
        if (!budget.has_snapshot() && free_some(pass)) return;
        Count most = pass.is_reopened ? left - 1 : left;
        if (!budget.has_snapshot()) return run_stretch(pass, most);
        Bytes for_tape = may_keep_tape() ? without(budget.room, budget.snapshot + reserve(steps)) : 0;
        Count length = left > budget.taped()
                           ? planner.first_stretch(left, budget)
                           : std::clamp<Count>(left - Count(for_tape / std::max<Bytes>(1, steps.mean)), 1, most);
        length <= budget.taped() ? run_for_tape(pass, step, length) : run_stretch(pass, length);
    }

    // It is tried even if it seems too large, unless that is certain.
    void tape_last_step(Pass& pass, const Steps& steps, Bytes free) {
        Bytes needed = steps.least + entering(pass);
        if (needed > free && free_some(pass)) return;
        if (needed > free && (steps.is_exact || pass.mark->failed_step == pass.step)) return this->give_up();
        pass.longest = steps.is_exact ? steps.least : no_bound;
        tape_step(pass, nullptr, 0);
    }

    // Where the steps are larger than was thought, a stretch may be left with hardly any snapshots.
    bool is_worth_a_snapshot_below(Count steps, const Budget& budget) {
        if (budget.room > budget.tape + 3 * budget.snapshot || planner.reruns(steps, budget) < 3) return false;
        double gain = planner.cost(steps, budget) - planner.cost(steps, budget.with(budget.snapshot));
        return this->thin(false, gain / 2 * double(budget.tape) / double(budget.snapshot));
    }

    bool free_some(Pass& pass) {
        if (pass.taped.empty()) return this->thin();
        return this->drop_taped(pass), true;
    }

    void cut_ahead(Pass& pass, const Site& step) {
        Steps steps = sizes_of(pass, step, pass.step, pass.step + 1);
        const Footprint& size = pass.site.footprint;
        Bytes free = room();
        // The tape leaves room for the reversal of whatever follows it, and is cut into blocks that can be dropped.
        Bytes needed = 2 * steps.whole + steps.headroom + 2 * size.changing + links(pass) + scope->reserve;
        if ((pass.is_on_tape || pass.step == 1) && may_keep_tape() && pass.step < scope->most_taped && needed <= free) {
            Bytes block = std::max(settings.bound / 16, 8 * size.changing);
            bool begins_block = pass.taped.empty() || settings.bound - free >= pass.taped.back().in_use + block;
            return tape_step(pass, nullptr, steps.whole, begins_block);
        }

        auto chain = stack.chain_before(pass.is_on_tape ? 0 : stack.size());
        Bytes of_chain = times(Count(chain.lengths.size()), size.changing);
        Budget budget = budget_for(pass, steps, 2 * pass.step + 1, free, of_chain);
        // Once there is no tape to yield, stretches grow with the loop, so that few of them need to be merged.
        Count grown = pass.taped.empty() ? pass.step / Count(16 * (chain.lengths.size() + 1)) : 0;
        Count length = std::max({Count(1), budget.taped(), grown});
        if (budget.has_snapshot()) return run_stretch(pass, length);
        if (chain.lengths.empty()) return free_some(pass) ? void() : cut_without_room(pass, length);
        if (this->is_first_sweep && pass.taped.empty() &&
            takes_room_from_others(pass, pass.step, budget.with(of_chain)))
            return;

        // A step that is larger than those before it leaves the chain with more snapshots than there is room for.
        if (!budget.taped() && chain.lengths.size() > 1) {
            if (!pass.taped.empty()) return this->drop_taped(pass);
            return stack.merge(chain.first + planner.cheapest_merge(chain.lengths, budget.with(of_chain), false).first);
        }
        chain.lengths.push_back(length);
        Planner::Merge merge = planner.cheapest_merge(chain.lengths, budget.with(of_chain), true);
        if (merge.cost != 0 && !pass.taped.empty()) return this->drop_taped(pass);
        if (merge.cost != 0 && this->spill_first(pass, chain, budget.with(of_chain))) return;
        merge.first + 2 == chain.lengths.size() ? this->run_steps(pass, length)
                                                : stack.merge(chain.first + merge.first);
    }

    // The memory holds no snapshot of this loop, and has no room for one.
    void cut_without_room(Pass& pass, Count length) {
        bool is_for_disk = fits_on_disk(pass);
        if (!is_for_disk && this->disk && this->takes_disk_from_others(pass, 0)) return;
        if (pass.is_on_tape || is_for_disk) return run_stretch(pass, length, is_for_disk);
        if (!this->merge_on_disk(stack.size(), pass.step - stack.top_stretch().first)) this->run_steps(pass, length);
    }

    // Earlier loops have spread out over all the memory. They yield up to half of it in snapshots. Their tape lies too
    // deep to be dropped, so if that is what leaves this loop so little, the gradient begins anew without it.
    bool takes_room_from_others(Pass& pass, Count steps, const Budget& budget) {
        if (frames.back().is_within_step || budget.room >= settings.bound / 2) return false;
        Count reruns = planner.reruns(steps, budget);
        if (reruns < 2) return false;
        if (this->thin(true)) return true;
        if (reruns < 4 || settings.is_frugal || !pass.taped.empty()) return false;
        Bytes avoidable = this->meter.bytes();
        this->ranks.agree_on(avoidable);
        for (std::size_t each = 0; each < pass.frame; ++each) avoidable = without(avoidable, frames[each].demand.kept);
        if (avoidable <= settings.bound / 2) return false;
        return this->give_up(), true;
    }

    static constexpr Bytes short_tape = 4 * MiB;
    static inline const StepSizes no_sizes;
};

}  // namespace ctr::detail
