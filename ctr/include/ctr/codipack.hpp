// The adapter for CoDiPack 3.1 and later. It is the only header that a program with CoDiPack needs.
#pragma once

#include <codi.hpp>
#include <limits>

#include "adjoint.hpp"
#include "detail/codipack/inputs.hpp"
#include "detail/codipack/pages.hpp"
#include "detail/codipack/statements.hpp"
#include "detail/codipack/waiting.hpp"

namespace ctr {

template <class ActiveType = codi::RealReverse>
struct CoDiPack {
    using Real = ActiveType;
    using Tape = typename Real::Tape;
    using Value = typename Tape::Real;
    using Position = typename Tape::Position;

    static_assert(Tape::LinearIndexHandling && !Tape::HasPrimalValues && std::is_floating_point_v<Value> &&
                      std::is_same_v<Value, typename Tape::Gradient> && codi::Config::CheckTapeActivity,
                  "ctr: it takes a Jacobian tape with linear indices that can pause, as codi::RealReverse has");

    static Value value(const Real& number) { return number.getValue(); }
    static std::int64_t identifier(const Real& number) { return number.getIdentifier(); }
    static std::int64_t last_identifier() { return tape().getIndexManager().getLargestCreatedIndex(); }
    static void set_last_identifier(std::int64_t last) { tape().getIndexManager().resetTo(Identifier(last)); }
    static void register_input(Real& number) { tape().registerInput(number); }

    static bool is_recording() { return tape().isActive(); }
    static void set_recording(bool on) { on ? tape().setActive() : tape().setPassive(); }
    static Position position() { return tape().getPosition(); }

    static Value& adjoint(std::int64_t identifier) {
        auto place = std::size_t(identifier);
        return identifier > swept_above ? tape().getInternalAdjoints()[place] : waiting[place];
    }

    static bool has_adjoints(std::int64_t first, std::int64_t end) {
        return waiting.has_any(std::size_t(first), std::size_t(end));
    }

    static void evaluate(const Position& down_to) {
        reserve(0);
        swept_above = Insides::all_data(tape()).template extractPosition<Identifier>(down_to);
        Value* swept = tape().getInternalAdjoints();
        waiting.take_from(std::size_t(swept_above) + 1, [&](std::size_t each, Value sum) { swept[each] += sum; });
        tape().evaluate(position(), down_to, detail::SweptAdjoints<Value, Identifier>{swept, swept_above, &waiting});
    }

    static void reset(const Position& down_to) {
        cut_back(down_to, std::exchange(swept_above, none_swept) != none_swept);
        waiting.take_from(std::size_t(last_identifier()) + 1, [](std::size_t, Value) {});
    }

    template <class Read>
    static void drop(const Position& down_to, Read read) {
        scan(down_to, read);
        std::int64_t last = last_identifier();
        cut_back(down_to, false);
        set_last_identifier(last);
    }

    template <class Read>
    static void scan(const Position& from, Read read) {
        tape().iterateForward(Operands<Read>{read, last_identifier() + 1}, from, position());
    }

    template <class Take>
    static void write(const Position& from, Take take) {
        detail::Statements<Tape>::write(tape(), from, take);
    }

    static void append(std::string_view piece) {
        pages.give_back_adjoints(std::size_t(last_identifier()));
        detail::Statements<Tape>::append(tape(), piece);
    }

    static bool can_skip_identifiers() { return last_identifier() < std::numeric_limits<Identifier>::max() / 2; }

    static void skip_to(std::int64_t last) {
        // It begins a page earlier, or the pages that short segments share would all stay.
        pages.give_back_adjoints(std::size_t(last_identifier()) - 1024);
        set_last_identifier(last);
    }

    // CoDiPack's "memory used", with an adjoint for each statement. Its own sum builds strings, which is slow.
    static std::size_t bytes() {
        using codi::TapeParameters;
        using namespace codi::Config;
        return tape().getParameter(TapeParameters::StatementSize) * Pages::statement_bytes +
               tape().getParameter(TapeParameters::JacobianSize) * Pages::jacobian_bytes +
               external_functions() * (sizeof(LowLevelFunctionToken) + sizeof(LowLevelFunctionDataSize)) +
               tape().getParameter(TapeParameters::LLFByteDataSize);
    }

    static std::size_t external_functions() { return tape().getParameter(codi::TapeParameters::LLFInfoDataSize); }
    static std::size_t allocated_bytes() { return pages.allocated_bytes(); }

    static void reserve(std::size_t more_bytes) {
        pages.reserve_adjoints(std::size_t(last_identifier()) + more_bytes / Pages::statement_bytes);
    }

    static std::size_t resident_bytes() { return pages.resident_bytes(); }
    static void make_resident(std::size_t more_bytes) { pages.fetch(more_bytes); }
    static void keep_resident(std::size_t most_bytes) { pages.keep_resident(most_bytes); }

private:
    using Identifier = typename Tape::Identifier;
    using Insides = detail::Insides<Tape>;
    using Pages = detail::Pages<Tape>;

    static Tape& tape() { return Real::getTape(); }

    static constexpr Identifier none_swept = std::numeric_limits<Identifier>::max();
    static inline thread_local Identifier swept_above = none_swept;  // From a reverse sweep to the next reset.
    static inline thread_local detail::WaitingAdjoints<Value> waiting;
    static inline thread_local Pages pages{tape()};

    // A live value may keep an identifier that is dropped, and a preaccumulation would then use its adjoint.
    static void cut_back(const Position& down_to, bool clears_adjoints) {
        reserve(0);
        pages.note_use();
        tape().resetTo(down_to, clears_adjoints);
    }

    template <class Read>
    struct Operands {
        Read& read;
        std::int64_t after_last;

        void handleStatement(Identifier& result, codi::Config::ArgumentSize size, const Value*,
                             const Identifier* operands) {
            for (const Identifier* operand = operands; operand != operands + size; ++operand) read(*operand, result);
        }

        void handleLowLevelFunction(const typename detail::Inputs<Real>::Entry& function, codi::ByteDataView& data) {
            detail::Inputs<Real>::for_each(function, data, [&](Identifier operand) { read(operand, after_last); });
        }
    };
};

}  // namespace ctr
