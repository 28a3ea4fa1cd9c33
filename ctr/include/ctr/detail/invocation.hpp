// A marked function with its arguments. Its signature says what it changes: references to non-const, and its result.
#pragma once

#include <cstring>
#include <memory>
#include <optional>

#include "basics.hpp"
#include "values.hpp"

namespace ctr::detail {

enum class Role { argument, input, output };  // An input is an argument that is only read.

template <class Tape>
class Invocation {
public:
    struct Span {
        typename Tape::Real *first, *last;
        auto begin() const { return first; }
        auto end() const { return last; }
    };

    std::optional<Count> steps;  // The most that a loop makes. A call has none.
    bool goes_on = true;         // False once a step has ended its loop.

    virtual ~Invocation() = default;
    // Runs the call, or one step of the loop.
    virtual void run(Count step) = 0;
    virtual void add_active_values(Role role, std::vector<Span>& spans) = 0;
    // A hash of all outputs.
    virtual std::uint64_t digest() = 0;
    // The same invocation on copies of the arguments, and what those take.
    virtual std::unique_ptr<Invocation> saved() = 0;
    virtual std::size_t saved_bytes() = 0;
    // From now on it reads copies of its inputs.
    virtual void copy_inputs() = 0;

    // Runs the steps from `first` up to `end`, or up to one that ends the loop. Gives the step after the last.
    Count run_steps(Count first, Count end) {
        while (first < end && goes_on) run(first++);
        return first;
    }

    void run_whole() {
        if (steps)
            run_steps(0, *steps);
        else
            run(0);
    }
};

template <class Parameter>
inline constexpr bool is_output =
    std::is_lvalue_reference_v<Parameter> && !std::is_const_v<std::remove_reference_t<Parameter>>;

template <class Parameter>
using Argument = std::conditional_t<is_output<Parameter>, Parameter, const std::decay_t<Parameter>&>;

// `Function` takes the number of the step first if this is a loop. A step's result is no output, so `Result` is void.
template <class Tape, class Function, class Result, class... Parameters>
class Bound final : public Invocation<Tape> {
    static_assert(!std::is_reference_v<Result>, "ctr: a marked function cannot return a reference");
    static_assert(!(std::is_rvalue_reference_v<Parameters> || ...), "ctr: a marked function cannot take an rvalue");
    static_assert(!(std::is_array_v<std::remove_reference_t<Parameters>> || ...), "ctr: pass a std::array instead");
    using Real = typename Tape::Real;
    using Span = typename Invocation<Tape>::Span;
    using Copies = std::tuple<std::decay_t<Parameters>...>;
    static constexpr auto places = std::index_sequence_for<Parameters...>();

public:
    std::optional<std::conditional_t<std::is_void_v<Result>, bool, std::remove_const_t<Result>>> result;

    explicit Bound(Function marked, Argument<Parameters>... given)
        : function(marked), arguments(const_cast<std::decay_t<Parameters>*>(std::addressof(given))...) {}

    void run(Count step) override {
        std::apply([&](auto*... each) { this->run_on(step, *each...); }, arguments);
    }

    void add_active_values(Role role, std::vector<Span>& spans) override {
        struct : Ignoring {
            std::vector<Span>* found;
            void active(Real* first, std::size_t size) { found->push_back({first, first + size}); }
        } visitor;
        visitor.found = &spans;
        visit(role, visitor, places);
    }

    std::uint64_t digest() override {
        Hashing visitor;
        visitor.add(this->goes_on);
        visit(Role::output, visitor, places);
        return visitor.hash;
    }

    std::unique_ptr<Invocation<Tape>> saved() override {
        auto copy = std::apply([&](auto*... each) { return std::make_unique<Bound>(function, *each...); }, arguments);
        copy->steps = this->steps;
        copy->use_copies(Role::argument, places);
        return copy;
    }

    std::size_t saved_bytes() override {
        struct : Ignoring {
            std::size_t total = sizeof(Bound) + sizeof(Copies);
            void allocated(std::size_t bytes) { total += bytes; }
        } visitor;
        visit(Role::argument, visitor, places);
        return visitor.total;
    }

    void copy_inputs() override { use_copies(Role::input, places); }

private:
    Function function;
    std::tuple<std::decay_t<Parameters>*...> arguments;
    std::unique_ptr<Copies> copies;

    struct Ignoring {
        void active(Real*, std::size_t) {}
        template <class Number>
        void passive(Number) {}
        void allocated(std::size_t) {}
    };

    struct Hashing {
        std::uint64_t hash = 0;

        // The rotation carries a sign bit down, where two changed signs cannot cancel.
        void add(std::uint64_t bits) { hash = ((hash << 23 | hash >> 41) ^ bits) * 0x9E3779B97F4A7C15; }
        void allocated(std::size_t bytes) { add(bytes); }

        void active(Real* first, std::size_t size) {
            for (std::size_t each = 0; each < size; ++each) passive(Tape::value(first[each]));
        }

        template <class Number>
        void passive(Number number) {
            if constexpr (std::is_floating_point_v<Number>) {
                auto wide = double(number);
                std::uint64_t bits;
                std::memcpy(&bits, &wide, sizeof bits);
                add(bits);
            } else {
                add(std::uint64_t(number));
            }
        }
    };

    template <class Parameter>
    static bool has(Role role) {
        return role == Role::argument || is_output<Parameter> == (role == Role::output);
    }

    template <class... Given>
    void run_on([[maybe_unused]] Count step, Given&... given) {
        if constexpr (!std::is_void_v<Result>)
            result.emplace(function(given...));
        else if constexpr (std::is_invocable_v<Function, Given&...>)
            function(given...);
        else if constexpr (std::is_void_v<decltype(function(step, given...))>)
            function(step, given...);
        else
            this->goes_on = function(step, given...);
    }

    template <class Visitor, std::size_t... place>
    void visit(Role role, Visitor& visitor, std::index_sequence<place...>) {
        ((has<Parameters>(role) ? detail::walk<Real>(*std::get<place>(arguments), visitor) : void()), ...);
        if (role == Role::output && result) detail::walk<Real>(*result, visitor);
    }

    template <std::size_t... place>
    void use_copies([[maybe_unused]] Role role, std::index_sequence<place...>) {
        copies = std::make_unique<Copies>(std::as_const(*std::get<place>(arguments))...);
        ((has<Parameters>(role) ? void(std::get<place>(arguments) = std::addressof(std::get<place>(*copies))) : void()),
         ...);
    }
};

}  // namespace ctr::detail
