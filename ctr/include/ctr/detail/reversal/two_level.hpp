// Which snapshots of a loop go to the disk, where no scheme says so.
//
// A stretch on the disk leaves all the memory to the next, so the best length is the same for each: the period of Aupy
// and Herrmann's Periodic Disk Revolve (Optimization Methods and Software 32, 2017). The prices are measured in the
// run.
#pragma once

#include "../disk/prices.hpp"
#include "reversing.hpp"

namespace ctr::detail {

template <class Tape>
class TwoLevel : public Reversing<Tape> {
    using Base = Reversing<Tape>;

protected:
    using Base::Base;
    using Base::stack, Base::planner, Base::settings, Base::disk, Base::disk_room;
    using typename Base::Pass;

    void run_stretch(Pass& pass, Count steps, bool is_for_disk = false) {
        this->begin_stretch(pass, is_for_disk);
        this->run_steps(pass, steps);
    }

    // For the steps that are left of a known length. Says whether it made a move.
    bool cut_for_disk(Pass& pass, Budget budget) {
        if (!disk) return false;
        // A stretch in memory that has only begun may go on as one on the disk.
        bool goes_on = !pass.is_on_tape && pass.step > pass.first && !stack.top_stretch().is_on_disk;
        Count done = goes_on ? pass.step - stack.top_stretch().first : 0, steps = pass.end - pass.step + done;
        if (goes_on) budget = budget.with(budget.snapshot);
        bool is_written = pass.opening && pass.opening->image.is_on_disk();
        auto slots = Count(disk_room() / budget.snapshot) + is_written;
        if (steps <= std::max<Count>(1, budget.taped())) return false;

        auto first_with = [&](Count more) {
            Budget larger = budget.with(times(more, budget.snapshot));
            return steps > larger.taped() ? planner.first_stretch(steps, larger) : 1;
        };
        double price = price_in_steps(pass) / (is_written ? 2 : 1);
        Count length = planner.period(budget, price);
        if (budget.has_snapshot()) length = std::min(length, first_with(1));
        if (slots < steps / length && takes_disk_from_others(pass, slots)) return true;
        if (!slots) return false;
        if (slots < steps / length) length = std::max(length, first_with(slots));
        length = std::max(done, std::min(length, steps - 1));
        double cost = price + double(length) + planner.cost(length, budget) + planner.cost(steps - length, budget);
        if (budget.has_snapshot() && cost >= planner.cost(steps, budget)) return false;
        if (!goes_on) return run_stretch(pass, length, true), true;
        if (!this->spill(stack.size() - 1)) return false;
        return this->run_steps(pass, length - done), true;
    }

    // For a loop that ends itself, whose chain has filled the memory. Says whether it made a move.
    bool spill_first(Pass& pass, const typename Stack<Tape>::Chain& chain, const Budget& budget) {
        if (!disk || chain.lengths[0] + chain.lengths[1] <= planner.period(budget, price_in_steps(pass))) return false;
        if (disk_room() >= budget.snapshot) return this->spill(chain.first);
        if (takes_disk_from_others(pass, 0)) return true;
        return merge_on_disk(chain.first, chain.lengths[0]) && this->spill(chain.first - 1);
    }

    // Of the stretches on the disk before this place, merges the shortest two neighbours if they have no more steps.
    bool merge_on_disk(std::size_t end, Count most_steps) {
        auto chain = stack.chain_before(end, true);
        std::optional<std::size_t> best;
        for (std::size_t each = 0; each + 1 < chain.lengths.size(); ++each)
            if (Count steps = chain.lengths[each] + chain.lengths[each + 1]; steps < most_steps + !best)
                best = each, most_steps = steps;
        if (best) stack.merge(chain.first + *best);
        return best.has_value();
    }

    // An earlier loop may have filled the disk. It gives up a snapshot if it has more than this one can have.
    bool takes_disk_from_others(const Pass& pass, Count free_slots) {
        if (!this->is_first_sweep) return false;
        std::size_t longest = 0, its_end = 0, own = std::size_t(free_slots);
        for (std::size_t end = stack.size(); end;) {
            auto chain = stack.chain_before(end, true);
            const Mark<Tape>* mark = chain.lengths.empty() ? nullptr : stack.stretch(chain.first).mark.get();
            if (mark == pass.mark.get()) own += chain.lengths.size();
            if (mark && mark->is_finished && chain.lengths.size() > longest)
                longest = chain.lengths.size(), its_end = end;
            end = chain.first - 1;
        }
        return longest > own + 1 && merge_on_disk(its_end, until_done - 1);
    }

    // Moves the segment that has just ended to the disk. Its identifiers stay taken. Says whether it could.
    bool spill_segment(Bytes bytes) {
        if (!bytes) return true;
        if constexpr (writes_tape<Tape>) {
            auto before = this->meter.segment_start();
            bool must_stay = this->meter.has_functions() || !Tape::can_skip_identifiers();
            this->ranks.agree_on(must_stay);
            if (must_stay || disk_room() < bytes) return false;
            TapeOnDisk moved{this->segment_identifier(), {}};
            Tape::write(before.position, [&](std::string_view piece) { moved.pieces.push_back(disk->write(piece)); });
            Count last = Tape::last_identifier();
            this->meter.cut_back(before);
            Tape::skip_to(last);
            stack.push(std::move(moved), 0);
            stack.push(Enter<Tape>{this->meter.place(), 0, 0}, 0);
            return true;
        }
        return false;
    }

private:
    std::optional<DiskPrices> prices;

    // Of writing and reading one snapshot.
    double price_in_steps(const Pass& pass) {
        Bytes snapshot = pass.site.footprint.changing;
        if (!prices) prices = measure_disk({disk->folder, disk_room()}, snapshot, this->ranks);
        Count step = pass.site.step_time.nanoseconds();
        this->ranks.agree_on(step);
        return prices->there_and_back(snapshot) / double(step);
    }
};

}  // namespace ctr::detail
