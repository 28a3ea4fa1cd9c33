// Call tree reversal for C++17 programs that are differentiated by operator overloading.
//
// Mark the calls and the loops once. `profile` then writes their tree, `ctr solve` finds the cheapest scheme within a
// memory bound, and `gradient` obeys it. `Tape` is an adapter such as `ctr::CoDiPack<Real>`; the manual's page
// "Getting a tree out of a program" has the rules for marked functions, and what an adapter must provide.
#pragma once

#include "detail/obeying.hpp"
#include "detail/scheme.hpp"
#include "detail/sizing.hpp"
#include "detail/timing.hpp"

namespace ctr {

template <class Tape>
class Adjoint {
public:
    using Real = typename Tape::Real;
    using Value = typename Tape::Value;

    struct Result {
        Value value;
        std::vector<Value> gradient;  // By each active value in the arguments, in their order.
        std::size_t peak;             // The most bytes that the tape and the checkpoints took.
    };

    // Branches make the tapes of most steps differ a little. A profile counts steps as equal, with the largest of their
    // sizes, where those differ by at most this share.
    static inline double tolerance = 0.005;

    // `function(arguments...)`, as a call that a scheme can make joint.
    template <class Function, class... Arguments>
    static auto call(std::string_view name, Function function, Arguments&&... arguments) {
        return make_call(name, pointer_to(function), std::forward<Arguments>(arguments)...);
    }

    // `step(i, arguments...)` for each i from 0 up to `steps`, as a loop that a scheme can cut into stretches.
    // If `step` returns a bool, false ends the loop.
    template <class Function, class... Arguments>
    static void loop(std::string_view name, std::int64_t steps, Function step, Arguments&&... arguments) {
        make_loop(name, steps, pointer_to(step), std::forward<Arguments>(arguments)...);
    }

    // Writes the tree of `program(arguments...)`, which returns one active number. The program is run twice.
    template <class Function, class... Arguments>
    static void profile(const std::string& tree_path, Function program, const Arguments&... arguments) {
        make_profile(tree_path, pointer_to(program), arguments...);
    }

    // The value and the gradient of `program(arguments...)`, under a scheme for its tree.
    template <class Function, class... Arguments>
    static Result gradient(const std::string& scheme_path, Function program, const Arguments&... arguments) {
        return make_gradient(scheme_path, pointer_to(program), arguments...);
    }

private:
    using Session = detail::Session<Tape>;
    template <class Parameter>
    using Argument = detail::Argument<Parameter>;
    template <class Output, class... Parameters>
    using Call = detail::Bound<Tape, Output (*)(Parameters...), Output, Parameters...>;

    template <class Function>
    static auto pointer_to(Function function) {
        static_assert(std::is_pointer_v<Function> || std::is_empty_v<Function>,
                      "ctr: a marked function is run again after its caller has returned, so it cannot capture "
                      "anything; pass what it needs as arguments");
        return +function;
    }

    template <class Output, class... Parameters>
    static Output make_call(std::string_view name, Output (*function)(Parameters...), Argument<Parameters>... given) {
        if (!Session::listening) return function(given...);
        Call<Output, Parameters...> call(function, given...);
        Session::listening->mark(name, call);
        if constexpr (!std::is_void_v<Output>) return std::move(*call.result);
    }

    template <class Output, class Index, class... Parameters>
    static void make_loop(std::string_view name, std::int64_t steps, Output (*step)(Index, Parameters...),
                          Argument<Parameters>... given) {
        static_assert(std::is_integral_v<Index>, "ctr: a step takes its number first");
        static_assert(std::is_void_v<Output> || std::is_same_v<Output, bool>, "ctr: a step returns nothing, or a bool");
        detail::Bound<Tape, decltype(step), void, Parameters...> loop(step, given...);
        loop.steps = steps;
        Session::listening ? Session::listening->mark(name, loop) : loop.run_whole();
    }

    template <class Output, class... Parameters>
    static constexpr void check_program() {
        static_assert(std::is_same_v<Output, Real> && !(detail::is_output<Parameters> || ...),
                      "ctr: the program must return one active number, and leave its arguments as they are");
    }

    template <class Output, class... Parameters>
    static void make_profile(const std::string& path, Output (*program)(Parameters...), Argument<Parameters>... given) {
        check_program<Output, Parameters...>();
        detail::TreeFile file(path);
        Call<Output, Parameters...> taped(program, given...), timed(program, given...);
        detail::Node root = detail::Sizing<Tape>(tolerance).tree(taped);
        detail::Timing<Tape>().add_times(timed, root);
        if (taped.digest() != timed.digest()) throw detail::error_at("", detail::gives_other_values);
        file.write(root);
    }

    template <class Output, class... Parameters>
    static Result make_gradient(const std::string& path, Output (*program)(Parameters...),
                                Argument<Parameters>... given) {
        check_program<Output, Parameters...>();
        detail::Scheme scheme(path);
        Call<Output, Parameters...> root(program, given...);
        detail::Obeying<Tape> session;
        std::vector<Value> gradient = session.gradient(root, *scheme.root);
        return {Tape::value(*root.result), std::move(gradient), session.peak};
    }
};

}  // namespace ctr
