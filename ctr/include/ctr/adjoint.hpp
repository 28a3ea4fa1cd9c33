// Call tree reversal for C++17 programs that are differentiated by operator overloading.
//
// Mark the calls and the loops once, and `gradient` keeps within a bound on memory. To make it cheaper, `profile`
// writes their tree, `ctr solve` finds the best scheme, and `gradient` takes that as advice. `Tape` is an adapter such
// as `ctr::CoDiPack<Real>`; docs/programs.md has the rules for marked functions, and docs/internals.md says what an
// adapter must provide.
#pragma once

#include <list>

#include "detail/arguments/signature.hpp"
#include "detail/profile/pricing.hpp"
#include "detail/profile/sizing.hpp"
#include "detail/profile/timing.hpp"
#include "detail/reversal/gradient.hpp"
#include "detail/scheme/file.hpp"

namespace ctr {

template <class Tape>
class Adjoint {
public:
    using Real = typename Tape::Real;
    using Value = typename Tape::Value;

    struct Result {
        Value value;
        std::vector<Value> gradient;  // By each active value in the arguments, in their order.
        std::size_t peak;             // The most bytes that the tape and the checkpoints took, on any rank.
    };

    // Branches make the tapes of most steps differ a little. A profile counts steps as equal, with the largest of their
    // sizes, where those differ by at most this share.
    static inline double tolerance = 0.005;

    // Whether a program's first gradient measures and checks every step, as a profile does. Later ones take samples.
    static inline bool checks_first_gradient = true;

    // Under MPI, `ctr::ranks_of(communicator)` from <ctr/mpi.hpp>.
    static inline Ranks ranks;

    // With a folder, a gradient may keep snapshots and tape in a file there, and a profile measures what that costs.
    static inline Disk disk;

    // The most bytes that the latest gradient kept on the disk, on any rank.
    static std::size_t disk_peak() { return latest_disk_peak; }

    // `function(arguments...)`, as a call that can be made joint. A member function takes its object first.
    template <class Function, class... Arguments>
    static auto call(std::string_view name, Function function, Arguments&&... arguments) {
        auto pointer = detail::pointer_to(function);
        return make_call(name, pointer, Marked<decltype(pointer), Arguments...>(),
                         std::forward<Arguments>(arguments)...);
    }

    // `step(i, arguments...)` for each i from 0 up to `steps`, as a loop that can be cut into stretches.
    // If `step` returns a bool, false ends the loop. It need not take i.
    template <class Function, class... Arguments>
    static void loop(std::string_view name, std::int64_t steps, Function step, Arguments&&... arguments) {
        auto pointer = detail::pointer_to(step);
        auto [numbered, signature] =
            detail::as_step<sizeof...(Arguments)>(pointer, Marked<decltype(pointer), Arguments...>());
        make_loop(name, steps, numbered, signature, std::forward<Arguments>(arguments)...);
    }

    // Whether this code has been run before for the same profile or gradient, and so should write no output.
    static bool is_rerun() { return Session::is_rerun; }

    // Writes the tree of `program(arguments...)`, which returns one active number. The program is run up to four times.
    template <class Function, class... Arguments>
    static void profile(const std::string& tree_path, Function program, const Arguments&... arguments) {
        auto write = [&](auto make_root) { make_profile(tree_path, make_root); };
        with_program(write, detail::pointer_to(program), arguments...);
    }

    // The value and the gradient of `program(arguments...)`, within a bound in bytes.
    template <class Function, class... Arguments>
    static Result gradient(std::size_t bound, Function program, const Arguments&... arguments) {
        return gradient_within(std::min(bound, detail::no_bound / 2), detail::no_bound, nullptr,
                               detail::pointer_to(program), arguments...);
    }

    // The same within the bound that a scheme was solved for, and by that scheme as far as the run allows.
    template <class Function, class... Arguments>
    static Result gradient(const std::string& scheme_path, Function program, const Arguments&... arguments) {
        detail::Scheme scheme(scheme_path);
        std::uint64_t digest = scheme.digest, inverse = ~digest;
        ranks.agree_on(digest, inverse);
        if (digest != ~inverse)
            throw Error(scheme_path + ": the ranks have different schemes, but must follow the same");
        if (scheme.uses_disk() && agreed_disk().folder.empty())
            throw Error(scheme_path + ": the scheme uses a disk, so set Adjoint::disk.folder, or solve with --no-disk");
        return gradient_within(scheme.bound, scheme.disk_bound, scheme.root, detail::pointer_to(program), arguments...);
    }

private:
    static inline thread_local std::size_t latest_disk_peak = 0;

    using Session = detail::Session<Tape>;
    template <class Pointer>
    using Signature = decltype(detail::signature_of(Pointer()));
    template <class Pointer, class... Arguments>
    using Marked = decltype(detail::signature_for(Pointer(), Signature<Pointer>(), std::declval<Arguments>()...));
    template <class Parameter>
    using Argument = detail::Argument<Parameter>;

    template <class Pointer, class Output, class... Parameters>
    static Output make_call(std::string_view name, Pointer function, detail::Signature<Output, Parameters...>,
                            Argument<Parameters>... given) {
        if (!Session::listening) return std::invoke(function, given...);
        detail::Bound<Tape, detail::Unnumbered<Pointer>, Output, Parameters...> call({function}, given...);
        Session::listening->mark(name, call);
        if constexpr (!std::is_void_v<Output>) return std::move(*call.result);
    }

    template <class Step, class Output, class... Parameters>
    static void make_loop(std::string_view name, std::int64_t steps, Step step,
                          detail::Signature<Output, Parameters...>, Argument<Parameters>... given) {
        static_assert(std::is_void_v<Output> || std::is_same_v<Output, bool>, "ctr: a step returns nothing, or a bool");
        detail::Bound<Tape, Step, void, Parameters...> loop(step, given...);
        loop.steps = steps;
        loop.may_end_itself = !std::is_void_v<Output>;
        if (Session::listening) return Session::listening->mark(name, loop);
        for (std::int64_t number = 0; number < steps && loop.goes_on; ++number) loop.run(number);
    }

    // Gives `use` a function that makes the program's invocation.
    template <class Use, class Pointer, class... Arguments>
    static auto with_program(Use use, Pointer program, const Arguments&... arguments) {
        auto with_controls = [&](auto function, auto signature, const auto&... controls) {
            return with_root(use, function, signature, controls...);
        };
        return detail::as_program(with_controls, program, Signature<Pointer>(), arguments...);
    }

    template <class Use, class Function, class Output, class... Parameters>
    static auto with_root(Use use, Function program, detail::Signature<Output, Parameters...>,
                          Argument<Parameters>... given) {
        static_assert(std::is_same_v<Output, Real> && !(detail::is_output<Parameters> || ...),
                      "ctr: the program must return one active number, and leave its arguments as they are");
        return use([&] { return detail::Bound<Tape, Function, Output, Parameters...>(program, given...); });
    }

    // The smallest bound of any rank holds for all.
    static Disk agreed_disk(std::size_t bound = detail::no_bound) {
        bool has_one = !disk.folder.empty(), lacks_one = !has_one;
        std::size_t shortfall = detail::no_bound - std::min(bound, disk.bound);
        ranks.agree_on(has_one, lacks_one, shortfall);
        if (has_one && lacks_one) throw Error("Adjoint::disk.folder is set on some ranks only");
        return {disk.folder, detail::no_bound - shortfall};
    }

    template <class MakeRoot>
    static void make_profile(const std::string& path, MakeRoot make_root) {
        std::optional<detail::TreeFile> file;
        if (ranks.is_first) file.emplace(path);
        Disk its_disk = agreed_disk();
        if (!its_disk.folder.empty()) detail::DiskStore tried(its_disk);  // A bad folder shows before a long profile.
        detail::History history;
        auto taped = make_root(), timed = make_root();
        detail::Node root = detail::Sizing<Tape>(history.root, tolerance, ranks).tree(taped);
        detail::Timing<Tape>(ranks).add_times(timed, root);
        if (taped.digest() != timed.digest()) throw detail::error_at("", detail::gives_other_values);
        detail::Prices prices = detail::measure_prices<Tape, Result>(make_root, root, history, its_disk, ranks);
        if (file) file->write(root, prices);
        bool is_written = true;
        ranks.agree_on(is_written);  // No rank goes on before the file is there.
    }

    template <class Pointer, class... Arguments>
    static Result gradient_within(std::size_t bound, std::size_t disk_bound, const detail::Part* advice,
                                  Pointer program, const Arguments&... arguments) {
        static thread_local std::list<std::pair<Pointer, detail::History>> histories;
        auto found =
            std::find_if(histories.begin(), histories.end(), [&](auto& each) { return each.first == program; });
        detail::History& history =
            (found != histories.end() ? *found : histories.emplace_back(program, detail::History())).second;
        history.is_checked |= !checks_first_gradient;
        std::optional<detail::DiskStore> store;
        if (Disk its_disk = agreed_disk(disk_bound); !its_disk.folder.empty()) store.emplace(its_disk);
        auto take = [&](auto make_root) {
            return detail::gradient<Tape, Result>(make_root, {bound, advice, store ? &*store : nullptr}, history,
                                                  ranks);
        };
        Result result = with_program(take, program, arguments...);
        ranks.agree_on(latest_disk_peak = store ? store->peak : 0);
        return result;
    }
};

}  // namespace ctr
