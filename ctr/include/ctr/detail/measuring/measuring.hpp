// A session that measures the calls as they are made.
//
// It can also inspect a call: each segment is then taped, measured, checked and dropped, so the call's tape need not
// fit. A profile inspects the whole program. A gradient inspects some of what it would else run without the tape.
#pragma once

#include "../session.hpp"
#include "meter.hpp"
#include "ownership.hpp"
#include "site.hpp"

namespace ctr::detail {

template <class Tape>
class Measuring : public Session<Tape> {
    using Base = Session<Tape>;

public:
    // Whether the root's demand is exact. It is not if a site's earlier calls were counted in another way than its
    // later.
    bool has_measured_all = true;

protected:
    using Base::id, Base::open, Base::ranks;
    using typename Base::Real;
    enum class Kind { call, loop, step };

    struct Frame {
        Site* site;
        Kind kind;
        bool is_inspected, is_checked;
        bool is_within_step;
        std::size_t pins_before;
        Demand demand = {};
        std::vector<Demand> after_callees = {};
        Ranges own = {};
        IdentifierSet handed = {}, constants = {};  // Its callees may read the constants too.
        int weighings = 0;
    };

    // Inspected segments take their identifiers from a ring of this many, below those of the tape that is kept. So the
    // adjoints stay few, and an identifier that has escaped from an inspected call is known for what it is.
    static constexpr Count ring_size = 1 << 18;
    const Count ring_start = Tape::last_identifier();

    Meter<Tape> meter;
    std::vector<Frame> frames;
    std::vector<Pin> pins;
    std::vector<char> buffer;
    Bytes input_bytes;  // What registering one number puts on the tape.

    Measuring(bool is_first_run, const Ranks& together) : Base(true, is_first_run, together) {
        Real number(typename Tape::Value(0));
        Tape::register_input(number);
        input_bytes = meter.bytes();
        Tape::reset(this->start);
    }

    // The frame is the last when each of these is called.
    virtual void opened(std::string_view /* name */) {}
    virtual void closing(Invocation<Tape>&) {}
    virtual void beginning_segment() {}
    virtual void ended_segment(Bytes /* its own */, Bytes /* all that was in use with it */) {}
    virtual Bytes bytes_in_use() const { return 0; }

    void open_frame(Site& site, Invocation<Tape>& call, Kind kind, bool is_inspected = false, bool is_checked = false) {
        bool is_within_step = kind == Kind::step || (!frames.empty() && frames.back().is_within_step);
        frames.push_back({&site, kind, is_inspected, is_checked, is_within_step, pins.size()});
        if (kind != Kind::step) call.pin(pins);
    }

    void open_callee(std::string_view name, Invocation<Tape>& call, Kind kind, bool is_inspected = false,
                     bool is_checked = false) {
        if (name.empty() || name.find_first_of("/@") != name.npos)
            throw error_at(this->next_id(name), "a name cannot be empty, or have a / or an @ in it");
        this->enter(name);
        Site& site = frames.back().site->callee(name);
        open_frame(site, call, kind, is_inspected, is_checked);
        if (kind != Kind::step) {
            if (!site.unnamed_bytes) check_mesh(site, call);
            this->for_each_active(call, Role::constant, [&](Real& value) {
                if (!may_read(frames.end()[-2], Tape::identifier(value))) throw bypasses_arguments(id(1));
                frames.back().constants.add(Tape::identifier(value));
            });
            if (is_inspected || site.visits < 2) weigh(call, frames.back());
        }
        opened(name);
    }

    // A call that was not measured is taken to be like the others.
    Demand close_frame(Invocation<Tape>& call, bool is_measured = true) {
        Frame& frame = frames.back();
        Site& site = *frame.site;
        Kind kind = frame.kind;
        int weighings = kind == Kind::step ? frames.end()[-2].weighings : 0;
        if (weighings == 1 || (weighings && frame.is_inspected)) weigh(call, frames.end()[-2]);
        if (kind == Kind::call && frame.weighings) weigh_outputs(call, site);
        bool has_gained = site.gains_by_checkpoint(kind == Kind::loop), has_been_counted = site.visits;
        if (kind == Kind::loop) frame.demand = of_loop(frame.demand, site);
        if (is_measured) site.learn(frame.demand, is_early()), site.learn_rests(frame.after_callees);
        bool gains = site.gains_by_checkpoint(kind == Kind::loop);
        if (kind != Kind::step && has_been_counted && gains != has_gained) has_measured_all = false;
        closing(call);

        Demand demand = is_measured ? frame.demand : site.expected;
        pins.resize(frame.pins_before);
        frames.pop_back();
        if (frames.empty()) return demand;
        open.pop_back();
        if (kind == Kind::step) return frames.back().demand.add_steps(demand, 1), demand;
        Bytes kept = kind == Kind::call && gains ? site.footprint.whole() : demand.kept;
        append({demand.whole, std::max(demand.least, kept), kept, demand.segment});
        if (frames.back().after_callees.size() < 256) frames.back().after_callees.emplace_back();
        return demand;
    }

    void check_mesh(Site& site, Invocation<Tape>& call) {
        Count numbers = this->count_active(call, Role::argument);
        ranks.agree_on(numbers);
        site.check_mesh(numbers);
    }

    Bytes agreed_uncertainty() const {
        Bytes bytes = meter.uncertainty();
        ranks.agree_on(bytes);
        return bytes;
    }

    void begin_segment() {
        beginning_segment();
        begin_bookkeeping();
    }

    void end_segment() {
        if (meter.has_shrunk())
            throw error_at(id(), "it cuts the tape back past a mark, as a preaccumulation around one does");
        Bytes bytes = frames.back().is_inspected ? drop_segment() : keep_segment();
        Bytes in_use = bytes_in_use() + (frames.back().is_inspected ? bytes : 0);
        ranks.agree_on(bytes, in_use);
        append(Demand::of_segment(bytes));
        frames.back().site->learn_segment(frames.back().after_callees.size(), bytes);
        ended_segment(bytes, in_use);
    }

    // All of a loop's state is active from its start, so that its steps are alike whether a snapshot precedes them or
    // not.
    void end_segment_before(Invocation<Tape>& call) {
        this->check_recording();
        if (call.steps) this->activate_outputs(call);
        end_segment();
    }

    // Runs the open call, or one step of the open loop.
    void run_measured(Invocation<Tape>& call, Count step) {
        begin_segment();
        this->run(call, step);
        this->activate_outputs(call);
        end_segment();
    }

    // The same on tape that is kept. An argument with a stale identifier is not handed over, and so shows if it is
    // read.
    void run_taped(Invocation<Tape>& call, Count step) {
        bool is_callee = frames.back().kind == Kind::call && frames.size() > 1;
        hand_over(call, Role::state, is_callee ? &frames.end()[-2] : nullptr);
        run_measured(call, step);
        check_own(call, Role::output);
    }

    // The open call may read these values from now on.
    void hand_over(Invocation<Tape>& call, Role role, const Frame* giver = nullptr) {
        if (!frames.back().is_checked) return;
        this->for_each_active(call, role, [&](Real& value) {
            Count identifier = Tape::identifier(value);
            if (!giver || may_read(*giver, identifier)) frames.back().handed.add(identifier);
        });
    }

    // A mark inside an inspected call.
    void inspect(std::string_view name, Invocation<Tape>& call) {
        open_callee(name, call, call.steps ? Kind::loop : Kind::call, true, frames.back().is_checked);
        this->check_apart(call);
        check_own(call, call.steps ? Role::state : Role::input, 1);
        if (!call.steps) inspect_open_call(call);
        for (Count step = 0; step < call.steps.value_or(0) && call.goes_on; ++step)
            inspect_step(call, step, frames.back().is_checked);
        close_frame(call);
        renumber([&] { this->register_all(call, Role::output); });
    }

    Demand inspect_step(Invocation<Tape>& loop, Count step, bool is_checked) {
        open_callee(step_name, loop, Kind::step, true, is_checked);
        renumber([&] { this->register_all(loop, Role::state); });
        run_measured(loop, step);
        check_own(loop, Role::output);
        return close_frame(loop);
    }

    // An output may come with a stale identifier, as a work array does. It keeps that, and so shows if it is read.
    void inspect_open_call(Invocation<Tape>& call) {
        call.copy_inputs();
        const Frame& caller = frames.end()[-2];
        renumber([&] {
            this->for_each_active(call, Role::state, [&](Real& value) {
                if (Count read = Tape::identifier(value); read && may_read(caller, read)) Tape::register_input(value);
            });
        });
        run_measured(call, 0);
        check_own(call, Role::output);
    }

    // What `change` puts on the tape does not count, and the open call may read the identifiers that it gives out.
    template <class Change>
    void renumber(Change change) {
        begin_bookkeeping();
        change();
        drop_segment();
    }

    void check_own(Invocation<Tape>& call, Role role, std::size_t levels_up = 0) {
        const Frame& owner = frames[frames.size() - 1 - levels_up];
        if (!owner.is_checked) return;
        this->for_each_active(call, role, [&](Real& value) {
            if (!may_read(owner, Tape::identifier(value))) throw bypasses_arguments(id(levels_up));
        });
    }

    // The last before the latest segment.
    Count segment_identifier() const { return identifier_before; }

    bool is_in_ring(Count identifier) const {
        return renumbers<Tape> && identifier > ring_start && identifier <= ring_start + ring_size;
    }

    std::unique_ptr<Invocation<Tape>> shell_of(Invocation<Tape>& call) {
        if (auto shell = call.shell()) return shell;
        throw error_at(id(),
                       "an argument only refers to its values, as a view, a reference among fields() or a reference to "
                       "a base class does, so "
                       "no checkpoint can save them");
    }

private:
    Count identifier_before = 0;
    Count ring_used = 0, most_made = 0;  // By all inspected segments since the ring began anew, and by one.

    // Whether the open call is or lies in the first step of an outermost loop.
    bool is_early() const {
        std::size_t shift = open.size() - frames.size();
        for (std::size_t depth = 0; depth < frames.size(); ++depth)
            if (frames[depth].kind == Kind::step) return open[depth + shift].place == 0;
        return false;
    }

    void append(const Demand& next) {
        frames.back().demand.append(next);
        if (!frames.back().after_callees.empty()) frames.back().after_callees.back().append(next);
    }

    // A loop can do with one snapshot, unless its whole tape is always less.
    static Demand of_loop(const Demand& steps, const Site& site) {
        Bytes snapshot = site.footprint.whole();
        Bytes taped = steps.whole + site.footprint.once;  // Its constants are copied in any case.
        if (std::max(steps.whole, site.expected.whole) <= snapshot) return {steps.whole, taped, taped, steps.segment};
        return {steps.whole, snapshot + steps.least, snapshot, steps.segment};
    }

    bool may_read(const Frame& frame, Count identifier) const {
        if (!identifier || !frame.is_checked || frame.handed.has(identifier) || frame.own.has(identifier)) return true;
        return std::any_of(frames.data(), &frame + 1,
                           [&](const Frame& each) { return each.constants.has(identifier); });
    }

    void begin_bookkeeping() {
        // Even the longest segment is followed by one with other identifiers, or what escapes would seem to be its own.
        if constexpr (renumbers<Tape>)
            if (frames.back().is_inspected)
                Tape::set_last_identifier(ring_start +
                                          (ring_used <= std::max(ring_size, 3 * most_made) / 2 ? ring_used : 0));
        meter.begin_segment(frames.back().site->visits < 2);
        identifier_before = Tape::last_identifier();
    }

    // `scan` shows each operand on the segment's tape to the function that it is given.
    template <class Scan>
    void check_segment(Scan scan) {
        Frame& frame = frames.back();
        Count last = Tape::last_identifier();
        bool is_foreign = false;
        scan([&](Count read, Count result = 0) {
            bool is_of_segment = read > identifier_before && (result ? read < result : read <= last);
            if (!is_of_segment && !frame.handed.has(read)) is_foreign |= !may_read(frame, read);
        });
        if (is_foreign) throw bypasses_arguments(id());
        frame.own.add(identifier_before, last);
    }

    Bytes keep_segment() {
        Bytes bytes = meter.keep_segment();
        if constexpr (renumbers<Tape>)
            if (frames.back().is_checked)
                check_segment([&](auto read) { Tape::scan(meter.segment_start().position, read); });
        return bytes;
    }

    Bytes drop_segment() {
        if (frames.back().is_inspected) {
            ring_used = Tape::last_identifier() - ring_start;
            most_made = std::max(most_made, Tape::last_identifier() - identifier_before);
        }
        if (!renumbers<Tape> && !frames.back().is_checked)
            return meter.cut_segment([&] { meter.cut_back(meter.segment_start()); });
        Bytes bytes = 0;
        check_segment(
            [&](auto read) { bytes = meter.cut_segment([&] { Tape::drop(meter.segment_start().position, read); }); });
        return bytes;
    }

    // A loop is weighed before and after a step, which tells its changing fields from its constant ones.
    void weigh(Invocation<Tape>& call, Frame& frame) {
        Site& site = *frame.site;
        if (call.steps && !frame.weighings) site.scales = {};
        ++frame.weighings;
        if (!site.unnamed_bytes) site.unnamed_bytes = unnamed_bytes(call, frame);
        Scales::Weight weight = site.scales.weigh(call, buffer);
        Footprint& size = site.footprint;
        size.changing = weight.changing + entry_bytes;
        size.once = call.shell_bytes() + *site.unnamed_bytes + mark_bytes;
        if (call.steps) size.once += call.pinned_bytes() + weight.constant;
        size.leaving =
            entry_bytes + times(this->count_active(call, Role::state), 2);  // They pack into about two bytes.
        ranks.agree_on(size.changing, size.once, size.leaving);
        if (call.steps || !site.visits) weigh_outputs(call, site);
    }

    void weigh_outputs(Invocation<Tape>& call, Site& site) {
        site.footprint.entering = entry_bytes + times(this->count_active(call, Role::output), input_bytes);
        ranks.agree_on(site.footprint.entering);
    }

    Bytes unnamed_bytes(Invocation<Tape>& call, const Frame& frame) {
        shell_of(call);  // The first also copies the constants.
        // An outermost loop's one shell stands for the program's own variables, which no bound covers.
        if (call.steps && !frame.is_within_step) return 0;
        Bytes before = heap_in_use();
        auto shell = shell_of(call);
        Bytes bytes = without(heap_in_use(), before + call.shell_bytes());
        return bytes > KiB ? bytes : 0;
    }
};

}  // namespace ctr::detail
