// The moves from which a gradient is made: tape a step, run a stretch, drop some tape, drop a snapshot.
#pragma once

#include <cmath>

#include "../measuring/measuring.hpp"
#include "resident.hpp"
#include "stack.hpp"
#include "stopwatch.hpp"

namespace ctr::detail {

struct Settings {
    Bytes bound;
    bool is_first_run;
    bool is_careful;   // The first sweep then inspects all that it does not tape, and else only some steps.
    bool is_frugal;    // The first sweep then keeps no tape that a checkpoint can stand for.
    bool is_strict;    // No sweep then keeps such tape, so the attempt takes the least memory, and much time.
    bool is_one_tape;  // It ends before the reversal if that would run anything again.
    DiskStore* disk;   // It may be null, and so may the next.
    Stopwatch* stopwatch;
};

template <class Tape>
class Recording : public Measuring<Tape> {
    using Base = Measuring<Tape>;

public:
    Bytes peak = 0;
    std::string call_at_peak;  // If that is beyond the bound.

protected:
    using Base::frames, Base::meter, Base::id, Base::open, Base::ranks;
    using typename Base::Kind, typename Base::Real;
    using Value = typename Tape::Value;

    // Consecutive taped steps that can still become a stretch: their own, or part of the one before them.
    struct Taped {
        Count first, serial;
        typename Meter<Tape>::Place place;
        Bytes in_use;
        std::optional<Snapshot<Tape>> snapshot;
        std::optional<Identifiers> sources;
        Count end = 0;
        std::uint64_t digest = 0;
    };

    // One pass over a call, or over steps of a loop, while its frame is open.
    struct Pass {
        Invocation<Tape>& call;
        Site& site;
        std::size_t frame;
        Count first, end, step = first;
        std::shared_ptr<Mark<Tape>> mark = {};
        std::optional<Snapshot<Tape>> opening = {};  // The one that it was reopened from, until that is used.
        std::vector<Taped> taped = {};
        bool is_reopened = false, is_on_tape = true;
        Bytes saved = 0;               // What it has kept less than its scheme does.
        Bytes borrowed = 0;            // What it has kept more, for short stretches.
        Bytes trial_limit = no_bound;  // A step of unknown size is abandoned once more than this is in use.
        bool is_abandoned = false;     // Its latest step did not fit, and is being inspected to its end.
        Bytes longest = no_bound;      // No segment of the step that it is taping takes more.
        bool is_swept = false;         // It lies inside such a step.
    };

    const Settings settings;
    DiskStore* const disk = settings.disk;
    Stack<Tape> stack;
    Planner planner;
    std::vector<Pass*> passes;
    bool is_first_sweep = true, has_given_up = false;
    Bytes longest_segment = 0;  // Code that has not been seen yet is taken to tape as much.

    Recording(const Settings& given, const Ranks& together) : Base(given.is_first_run, together), settings(given) {
        this->has_measured_all = given.is_careful;
        if constexpr (renumbers<Tape>) Tape::set_last_identifier(this->ring_start + this->ring_size);
        bottom = meter.place();
        resident.reserve();
    }

    // Memory.

    Bytes bytes_in_use() const override { return without(meter.bytes() + Charge::total(), Credit::total()); }

    // What decisions go by.
    Bytes in_use() {
        Bytes bytes = bytes_in_use(), uncertainty = meter.uncertainty();
        ranks.agree_on(bytes, uncertainty);
        note_peak(bytes);
        return bytes + uncertainty;
    }

    Bytes room() { return without(settings.bound, in_use()); }
    bool fits(Bytes more) { return in_use() + more <= settings.bound; }

    Bytes disk_room() const {
        Bytes used = disk ? disk->used : 0;
        if (disk) ranks.agree_on(used);
        return disk ? without(disk->bound, used) : 0;
    }

    // Moves the snapshot of a stretch to the disk, if there is room for it. Its constant fields stay.
    bool spill(std::size_t place) {
        Stretch<Tape>& stretch = stack.stretch(place);
        const Scales& scales = stretch.mark->site->scales;
        auto [blocks, bytes] =
            stretch.snapshot.image.to_move([&](auto... field) { return scales.is_constant(field...); });
        ranks.agree_on(bytes);
        stretch.snapshot.credit = Credit();
        stack.set_place(place, bytes <= disk_room());
        if (stretch.is_on_disk) stretch.snapshot.image.move_to(*disk, blocks);
        return stretch.is_on_disk;
    }

    // Drops the snapshot whose loss costs least for its bytes. If that costs anything, the oldest goes to the disk.
    bool thin(bool of_finished_loops_only = false, double most_cost = HUGE_VAL) {
        std::optional<std::pair<double, std::size_t>> best;
        for (const auto& chain : stack.long_chains()) {
            const Stretch<Tape>& first = stack.stretch(chain.first);
            if (of_finished_loops_only && !first.mark->is_finished) continue;
            Budget budget{first.mark->step_bytes, first.mark->site->footprint.changing,
                          without(settings.bound, first.below)};
            Planner::Merge merge = planner.cheapest_merge(chain.lengths, budget, false);
            double cost = merge.cost * double(budget.tape) / double(budget.snapshot);
            if (cost < (best ? best->first : most_cost)) best = {cost, chain.first + merge.first};
        }
        for (std::size_t place = 0; disk && (!best || best->first > 0) && place < stack.size(); ++place) {
            if (!stack.is_stretch(place) || stack.stretch(place).is_on_disk) continue;
            if (of_finished_loops_only && !stack.stretch(place).mark->is_finished) continue;
            if (spill(place)) return true;
            break;
        }
        if (best) stack.merge(best->second);
        return best.has_value();
    }

    bool make_room(Bytes bytes) {
        while (!fits(bytes))
            if (!thin()) return false;
        return true;
    }

    // Ends the attempt. A first sweep is still inspected to its end, which tells what the program needs.
    void give_up() {
        has_given_up = true;
        stack.erase_since(0);
        meter.cut_back(bottom);
        sweep(0, 0);
    }

    // Makes room, if need be by giving up tape. In a strict attempt there is none that could be spared.
    void insist_on(Bytes bytes) {
        if (bytes && !make_room(bytes) && !frames.back().is_inspected && !settings.is_strict) abandon(bytes);
    }

    void expect(Bytes more_tape, Bytes more_heap) {
        Bytes heap = without(meter.on_heap() + Charge::total(), Credit::total());
        resident.expect(meter.on_tape() + more_tape, heap + more_heap, more_tape);
    }

    // Taping.

    bool checks_tape() const { return renumbers<Tape> && is_first_sweep && settings.is_careful; }

    // Before a step is taped. The steps from here on can be dropped if there is a snapshot or a stretch to fall back
    // on.
    void begin_taping(Pass& pass, bool takes_snapshot) {
        if (pass.is_on_tape && !takes_snapshot) return;
        auto timed = doing(Stopwatch::copying);
        end_taped(pass);
        Taped taped{pass.step, stack.take_serial(), meter.place(), 0, {}, {}};
        if (pass.is_on_tape) taped.sources = identifiers_of(pass.call);
        if (pass.opening || takes_snapshot) taped.snapshot = snapshot_of(pass, false);
        taped.in_use = in_use();
        pass.taped.push_back(std::move(taped));
        if (!pass.is_on_tape) pass.call.steps ? enter(pass.call, Role::state) : enter_arguments(pass);
        pass.is_on_tape = true;
    }

    // Makes a stretch of the latest taped steps.
    void drop_taped(Pass& pass) {
        end_taped(pass);
        Taped taped = std::move(pass.taped.back());
        pass.taped.pop_back();
        std::size_t later = pass.is_on_tape ? 0 : stack.stretches_at_top();
        std::size_t place = stack.erase_since(taped.serial, later);
        meter.cut_back(taped.place);
        if (taped.sources) stack.insert(place++, taped.serial, Leave{std::move(*taped.sources)});
        if (taped.snapshot)
            stack.insert(place++, taped.serial,
                         stretch_from(pass, std::move(*taped.snapshot), taped.first, taped.in_use));
        stack.stretch(place - 1).extend_to(taped.end, taped.digest);
        pass.is_on_tape = pass.is_abandoned = false;
    }

    void enter(Invocation<Tape>& call, Role role) {
        auto timed = doing(Stopwatch::copying);
        Enter<Tape> entry{meter.place(), Tape::last_identifier() + 1, this->count_active(call, role)};
        this->register_all(call, role);
        stack.push(std::move(entry));
    }

    // Stretches.

    void begin_stretch(Pass& pass, bool is_for_disk = false) {
        auto timed = doing(Stopwatch::copying);
        if (!pass.opening) count_copy(pass);
        if (pass.is_on_tape) {
            this->check_apart(pass.call);
            end_taped(pass);
            stack.push(Leave{identifiers_of(pass.call)});
            pass.is_on_tape = false;
        }
        stack.push(stretch_from(pass, snapshot_of(pass, is_for_disk), pass.step, 0));
        Stretch<Tape>& stretch = stack.top_stretch();
        if (is_for_disk) {
            stack.set_place(stack.size() - 1, true);
            stretch.snapshot.credit = Credit(stretch.snapshot.image.own_bytes());
        }
        stretch.below = without(in_use(), is_for_disk ? 0 : pass.site.footprint.changing);
    }

    // Adds steps to the stretch at the top.
    void run_steps(Pass& pass, Count count) {
        Site& step_site = pass.site.callee(step_name);
        for (Count end = pass.step + std::min(count, pass.end - pass.step); pass.step < end && pass.call.goes_on;) {
            Count first = open.back().made = pass.step;
            bool is_due = settings.is_careful || step_site.visits < 2 || first % 64 == 0;
            Count next_inspected = !is_first_sweep ? end : settings.is_careful ? first + 1 : first / 64 * 64 + 64;
            Credit as_if_popped(stack.top_stretch().is_on_disk ? 0 : pass.site.footprint.changing);
            bool is_inspected = is_due && ((is_first_sweep && !step_site.is_known()) || can_inspect(step_site));
            Count began = disk ? now() : 0;
            if (is_inspected) {
                stack.top_stretch().end = ++pass.step;
                inspecting([&] { note_step(pass, first, this->inspect_step(pass.call, first, renumbers<Tape>)); });
            } else {
                without_tape([&] {
                    while (pass.step < std::min(end, next_inspected) && pass.call.goes_on) pass.call.run(pass.step++);
                });
                frames.back().demand.add_steps(step_site.expected, pass.step - first);
            }
            if (disk) pass.site.step_time.add((now() - began) / (pass.step - first), is_inspected);
        }
        open.back().made = pass.step;
        end_stretch(pass);
    }

    // Runs the call of the stretch at the top. Says whether it was measured.
    bool run_call(Pass& pass) {
        const Footprint& size = pass.site.footprint;
        Credit as_if_popped(size.whole() - size.entering - (stack.top_stretch().is_on_disk ? size.changing : 0));
        bool is_inspected = (settings.is_careful || !pass.site.is_known()) && can_inspect(pass.site);
        frames.back().is_inspected = is_inspected;
        frames.back().is_checked = is_inspected && renumbers<Tape>;
        is_inspected ? inspecting([&] { this->inspect_open_call(pass.call); })
                     : without_tape([&] { pass.call.run(0); });
        ++pass.step;
        end_stretch(pass);
        return is_inspected;
    }

    Mark<Tape>& mark_of(Pass& pass) {
        if (!pass.mark) {
            auto [name, place, made] = open.back();
            pass.mark.reset(new Mark<Tape>{&pass.site, id(1), std::string(name), place, Charge(mark_bytes)});
        }
        return *pass.mark;
    }

    void note_step(Pass& pass, Count step, const Demand& demand) {
        if (is_first_sweep && settings.is_careful && !frames.back().is_within_step)
            mark_of(pass).sizes.add(step, demand);
    }

    Stopwatch::Doing doing(Stopwatch::Work work) const { return {settings.stopwatch, work}; }

    // By the size that a tree gives its checkpoint.
    void count_copy(const Pass& pass) const {
        const Footprint& size = pass.site.footprint;
        if (settings.stopwatch)
            settings.stopwatch->count(Stopwatch::copying, pass.call.steps ? size.changing : size.whole());
    }

    void ended_segment(Bytes bytes, Bytes used) override {
        longest_segment = std::max(longest_segment, bytes);
        note_peak(used);
        bool is_kept = !frames.back().is_inspected;
        if (settings.stopwatch && is_kept) settings.stopwatch->count(Stopwatch::taping, bytes);
        if (used > settings.bound && !make_room(0) && is_kept) return abandon(0);
        for (std::size_t each = 0; each < passes.size() && is_kept; ++each)
            if (used + longest_segment > passes[each]->trial_limit) return abandon(0, each + 1);
        // External functions may grow as they are reversed, so not too many are reversed before they are freed.
        heap_at_cut = std::min(heap_at_cut, meter.on_heap());
        if (is_kept && meter.on_heap() - heap_at_cut > std::max(settings.bound / 64, 64 * KiB)) {
            heap_at_cut = meter.on_heap();
            stack.push(Enter<Tape>{meter.place(), 0, 0});
        }
    }

    static Bytes own_bytes(const Snapshot<Tape>& snapshot) {
        return snapshot.image.own_bytes() + (snapshot.shell.use_count() == 1 ? snapshot.shell->charge.amount() : 0);
    }

private:
    typename Meter<Tape>::Place bottom;
    Resident<Tape> resident{settings.bound};
    Bytes heap_at_cut = 0;

    bool can_inspect(const Site& site) {
        Bytes segment = site.is_known() ? site.expected.segment : longest_segment;
        if (!is_first_sweep) return false;
        // A later attempt must find out what the program needs.
        if (settings.is_frugal) return make_room(segment), true;
        bool can = fits(segment);
        this->has_measured_all &= can;
        return can;
    }

    void note_peak(Bytes bytes) {
        if (bytes > std::max(peak, settings.bound)) call_at_peak = id();
        peak = std::max(peak, bytes);
    }

    // There is no room for so many more bytes. The innermost call or step that can fall back goes on without its tape.
    void abandon(Bytes more, std::size_t within = SIZE_MAX) {
        for (std::size_t each = std::min(within, passes.size()); each--;) {
            Pass& pass = *passes[each];
            if (pass.taped.empty()) continue;
            stack.erase_since(pass.taped.back().serial);
            meter.cut_back(pass.taped.back().place);
            sweep(each + 1, pass.frame + (pass.call.steps ? 1 : 0));
            pass.is_abandoned = true;
            if (make_room(more)) return;
        }
        give_up();
    }

    void sweep(std::size_t first_pass, std::size_t first_frame) {
        for (; first_frame < frames.size(); ++first_frame) {
            frames[first_frame].is_inspected = true;
            frames[first_frame].is_checked = false;
        }
        for (; first_pass < passes.size(); ++first_pass) {
            Pass& pass = *passes[first_pass];
            pass.taped.clear();
            pass.is_swept = true;
            pass.is_abandoned = false;
        }
    }

    void end_stretch(Pass& pass) {
        auto timed = doing(Stopwatch::copying);
        Stretch<Tape>& stretch = stack.top_stretch();
        stretch.extend_to(pass.step, pass.call.digest());
        if (stretch.is_on_disk && !stretch.snapshot.image.is_on_disk() && !spill(stack.size() - 1)) make_room(0);
    }

    void end_taped(Pass& pass) {
        if (!pass.is_on_tape || pass.taped.empty()) return;
        pass.taped.back().end = pass.step;
        pass.taped.back().digest = pass.call.digest();
    }

    Identifiers identifiers_of(Invocation<Tape>& call) {
        Identifiers all;
        this->for_each_active(call, Role::state, [&](Real& value) { all.add(Tape::identifier(value)); });
        all.finish();
        return all;
    }

    // A call's passive arguments stay passive. While it is reversed its checkpoint is popped, with its links.
    void enter_arguments(Pass& pass) {
        const Identifiers& sources = std::get<Leave>(stack.top()).sources;
        std::vector<Count> was_active = sources.unpacked();
        Enter<Tape> entry{meter.place(), Tape::last_identifier() + 1, 0};
        std::size_t place = 0;
        this->for_each_active(pass.call, Role::state, [&](Real& value) {
            if (was_active[place++]) Tape::register_input(value), ++entry.numbers;
        });
        entry.credit = Credit(times(entry.numbers, this->input_bytes) + sources.bytes() + 2 * entry_bytes);
        stack.push(std::move(entry));
    }

    Snapshot<Tape> snapshot_of(Pass& pass, bool is_for_disk) {
        if (pass.opening && !is_for_disk && pass.opening->image.is_on_disk()) {
            Snapshot<Tape>& opening = *pass.opening;
            opening.image = Image(pass.call, this->buffer, pass.site.last_image);
            opening.credit = Credit(opening.credit.amount() + opening.image.own_bytes());
        }
        if (pass.opening) return *std::exchange(pass.opening, std::nullopt);
        Mark<Tape>& mark = mark_of(pass);
        Footprint& size = pass.site.footprint;
        auto shell = mark.shell.lock();
        bool is_first = !shell;
        expect(0, is_first ? size.whole() : size.changing);
        if (std::uint64_t shape = pass.call.shape(); is_first || shape != mark.shape) {
            mark.shell = shell = this->shell_of(pass.call);
            mark.shape = shape;
            shell->charge = Charge(pass.call.shell_bytes() + pass.site.unnamed_bytes.value_or(0));
        }
        Snapshot<Tape> snapshot{Image(pass.call, this->buffer, pass.site.last_image), std::move(shell)};
        // A state may grow, and a field that has been constant may begin to change.
        if (!is_first) size.changing = std::max(size.changing, own_bytes(snapshot) + entry_bytes);
        ranks.agree_on(size.changing);
        return snapshot;
    }

    Stretch<Tape> stretch_from(Pass& pass, Snapshot<Tape> snapshot, Count first, Bytes used) {
        mark_of(pass);
        snapshot.credit = Credit();
        return {pass.mark, std::move(snapshot), first, first + 1, without(used, pass.site.footprint.changing)};
    }

    template <class Body>
    void inspecting(Body body) {
        auto timed = doing(Stopwatch::other);
        auto kept = meter.place();
        body();
        meter.cut_back(kept);
    }

    template <class Body>
    void without_tape(Body body) {
        auto timed = doing(Stopwatch::other);
        Count last = Tape::last_identifier();
        Base::listening = nullptr;
        Tape::set_recording(false);
        body();
        if (Tape::is_recording() || Tape::last_identifier() != last) throw this->switches_tape_on(id());
        Tape::set_recording(true);
        Base::listening = this;
    }
};

}  // namespace ctr::detail
