// The statements of a CoDiPack tape as plain bytes. Each is its number of operands, their derivatives, and their
// identifiers.
#pragma once

#include <codi.hpp>
#include <cstring>
#include <string_view>
#include <vector>

namespace ctr::detail {

template <class Tape>
struct Statements {
    using Value = typename Tape::Real;
    using Identifier = typename Tape::Identifier;
    using Size = codi::Config::ArgumentSize;

    // It hands them on in pieces, so that no second copy of a long tape is made. There must be no function among them.
    template <class Take>
    static void write(Tape& tape, const typename Tape::Position& from, Take& take) {
        Writer<Take> writer{take};
        tape.iterateForward(writer, from, tape.getPosition());
        writer.flush();
    }

    static void append(Tape& tape, std::string_view piece) {
        for (const char *at = piece.data(), *end = at + piece.size(); at != end;) {
            auto size = next<Size>(at);
            const char* operands = at + size * sizeof(Value);
            Identifier result = 0;
            tape.storeManual(0, result, size);
            for (Size each = 0; each < size; ++each)
                tape.pushJacobianManual(next<Value>(at), 0, next<Identifier>(operands));
            at = operands;
        }
    }

private:
    template <class T>
    static T next(const char*& at) {
        T value;
        std::memcpy(&value, at, sizeof value);
        return at += sizeof value, value;
    }

    template <class Take>
    struct Writer {
        Take& take;
        std::vector<char> piece = std::vector<char>(1 << 17);
        std::size_t used = 0;

        void flush() { take(std::string_view(piece.data(), std::exchange(used, 0))); }

        template <class T>
        void put(const T* first, Size count) {
            for (Size each = 0; each < count; ++each, used += sizeof(T))
                std::memcpy(&piece[used], first + each, sizeof(T));
        }

        void handleStatement(Identifier&, Size size, const Value* derivatives, const Identifier* operands) {
            if (used + sizeof size + size * (sizeof(Value) + sizeof(Identifier)) > piece.size()) flush();
            put(&size, 1), put(derivatives, size), put(operands, size);
        }

        void handleLowLevelFunction(const codi::LowLevelFunctionEntry<Tape, Value, Identifier>&, codi::ByteDataView&) {}
    };
};

}  // namespace ctr::detail
