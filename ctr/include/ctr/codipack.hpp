// The adapter for CoDiPack 3.1 and later. It is the only header that a program with CoDiPack needs.
#pragma once

#include <codi.hpp>
#include <limits>

#include "adjoint.hpp"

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
    static void register_input(Real& number) { tape().registerInput(number); }
    static Value& adjoint(std::int64_t identifier) { return tape().gradient(Identifier(identifier)); }

    static bool is_recording() { return tape().isActive(); }
    static void set_recording(bool on) { on ? tape().setActive() : tape().setPassive(); }

    static Position position() { return tape().getPosition(); }
    static void evaluate(const Position& down_to) { tape().evaluate(position(), down_to); }
    static void reset(const Position& down_to) { tape().resetTo(down_to); }

    // CoDiPack's "memory used", with an adjoint for each statement. Its own sum builds strings, which is slow.
    static std::size_t bytes() {
        using codi::TapeParameters;
        using namespace codi::Config;
        return tape().getParameter(TapeParameters::StatementSize) * (sizeof(ArgumentSize) + sizeof(Value)) +
               tape().getParameter(TapeParameters::JacobianSize) * (sizeof(Value) + sizeof(Identifier)) +
               tape().getParameter(TapeParameters::LLFInfoDataSize) *
                   (sizeof(LowLevelFunctionToken) + sizeof(LowLevelFunctionDataSize)) +
               tape().getParameter(TapeParameters::LLFByteDataSize);
    }

    template <class Read>
    static void drop(const Position& down_to, Read read) {
        tape().iterateForward(Operands<Read>{read}, down_to, position());
        auto last = Identifier(last_identifier());
        tape().resetTo(down_to, false);
        // A long program has more statements than there are identifiers.
        tape().getIndexManager().resetTo(last < std::numeric_limits<Identifier>::max() / 2 ? last : 0);
    }

private:
    using Identifier = typename Tape::Identifier;

    static Tape& tape() { return Real::getTape(); }

    template <class Read>
    struct Operands {
        Read& read;

        void handleStatement(Identifier&, codi::Config::ArgumentSize size, const Value*, const Identifier* operands) {
            std::for_each(operands, operands + size, read);
        }

        void handleLowLevelFunction(const codi::LowLevelFunctionEntry<Tape, Value, Identifier>& function,
                                    codi::ByteDataView& data) {
            constexpr auto inputs = codi::LowLevelFunctionEntryCallKind::IterateInputs;
            auto each = [](Identifier* operand, void* reader) { (*static_cast<Read*>(reader))(*operand); };
            if (function.template has<inputs>()) function.template call<inputs>(&tape(), data, +each, &read);
        }
    };
};

}  // namespace ctr
