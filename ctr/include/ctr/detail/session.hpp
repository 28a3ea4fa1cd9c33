// What profiling and obeying share: the marks of one run of the program report to a session.
#pragma once

#include <functional>

#include "invocation.hpp"
#include "parts.hpp"

namespace ctr::detail {

inline constexpr const char* gives_other_values =
    "it gave other values when it was run again. It must depend on its arguments alone, and round the same way whether "
    "taped or not, which -ffp-contract=off and no -ffast-math see to";

// A joint call or a stretch that waits for its turn. Its outputs stand on the tape as inputs, in a row.
template <class Tape>
struct Checkpoint {
    std::unique_ptr<Invocation<Tape>> saved;
    std::size_t bytes;
    Piece inside;
    std::string caller, name;
    Count place;
    bool is_of_steps;
    typename Tape::Position before;
    std::uint64_t digest = 0;
    Count first_output = 0, outputs = 0;

    static std::size_t bytes_for(Invocation<Tape>& call) { return sizeof(Checkpoint) + call.saved_bytes(); }
};

template <class Tape>
class Session {
public:
    // The session that the marks report to. There is none inside a run that is not taped.
    static inline thread_local Session* listening = nullptr;

    explicit Session(bool is_taping) {
        if (is_running) throw Error("a profile or a gradient cannot be taken inside another");
        is_running = true;
        listening = this;
        Tape::set_recording(is_taping);
    }

    Session(const Session&) = delete;

    virtual ~Session() {
        is_running = false;
        listening = nullptr;
        Tape::reset(start);
        Tape::set_recording(was_recording);
    }

    void mark(std::string_view name, Invocation<Tape>& call) {
        check_no_failure();
        try {
            make(name, call);
        } catch (const Error& error) {
            if (!failure) failure = error;
            throw;
        } catch (...) {
            if (!failure) failure = error_at(id(), "an exception left a marked call, and the program went on");
            throw;
        }
    }

protected:
    using Real = typename Tape::Real;
    using Span = typename Invocation<Tape>::Span;

    struct Open {
        std::string_view name;
        Count place;
        Count made = 0;  // How many calls it has made so far.
    };

    const typename Tape::Position start = Tape::position();
    std::vector<Open> open;  // The first has its whole id for a name, which is empty for the root.

    virtual void make(std::string_view name, Invocation<Tape>& call) = 0;

    void enter(std::string_view name) {
        Count place = open.back().made++;
        open.push_back({name, place});
    }

    std::string id() const {
        std::string path(open.front().name);
        for (std::size_t depth = 1; depth < open.size(); ++depth)
            path = id_within(path, open[depth].name, open[depth].place);
        return path;
    }

    std::string next_id(std::string_view name) const { return id_within(id(), name, open.back().made); }

    void run(Invocation<Tape>& call, Count step = 0) {
        call.run(step);
        check_no_failure();
    }

    // The spans last until this is asked again.
    std::vector<Span>& active_values(Invocation<Tape>& call, Role role) {
        spans.clear();
        call.add_active_values(role, spans);
        return spans;
    }

    void register_all(Invocation<Tape>& call, Role role) {
        for (const Span& span : active_values(call, role))
            for (Real& value : span) Tape::register_input(value);
    }

    // After a joint call every output is active. So it must be after a split one, or later tapes would differ in size.
    void activate_outputs(Invocation<Tape>& call) {
        check_recording();
        for (const Span& span : active_values(call, Role::output))
            for (Real& value : span)
                if (!Tape::identifier(value)) Tape::register_input(value);
    }

    void check_recording() const {
        if (!Tape::is_recording())
            throw error_at(id(), "it has the tape switched off where a marked call begins or ends");
    }

    static Error switches_tape_on(std::string_view id) {
        return error_at(id, "it switches the tape on; after a pause, it must leave the tape as it found it");
    }

    // Copies of arguments that share values would no longer share them.
    void check_apart(std::string_view name, Invocation<Tape>& call) {
        struct Marked {
            Span span;
            bool is_output;
        };
        std::vector<Marked> all;
        for (Role role : {Role::input, Role::output})
            for (const Span& span : active_values(call, role))
                if (span.first != span.last) all.push_back({span, role == Role::output});
        std::less<const Real*> before;
        std::sort(all.begin(), all.end(), [&](auto& a, auto& b) { return before(a.span.first, b.span.first); });
        const Real *end_of_any = nullptr, *end_of_outputs = nullptr;
        for (const Marked& each : all) {
            if (before(each.span.first, each.is_output ? end_of_any : end_of_outputs))
                throw error_at(next_id(name), "an argument that it may change shares values with another argument");
            end_of_any = std::max<const Real*>(end_of_any, each.span.last, before);
            if (each.is_output) end_of_outputs = each.span.last;
        }
    }

private:
    static inline thread_local bool is_running = false;
    const bool was_recording = Tape::is_recording();
    std::optional<Error> failure;  // It is kept, since the program may catch it and go on.
    std::vector<Span> spans;

    void check_no_failure() const {
        if (failure) throw *failure;
    }
};

}  // namespace ctr::detail
