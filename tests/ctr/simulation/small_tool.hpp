// The smallest tool for operator overloading, with an adapter that follows the manual and nothing else.
#pragma once

#include <cmath>
#include <ctr/adjoint.hpp>

struct SmallTool {
    using Value = double;
    using Position = std::size_t;

    struct Real {
        double number = 0;
        std::int64_t identifier = 0;

        Real(double passive = 0) : number(passive) {}

        friend Real operator+(const Real& a, const Real& b) { return result(a.number + b.number, a, 1, b, 1); }
        friend Real operator-(const Real& a, const Real& b) { return result(a.number - b.number, a, 1, b, -1); }
        friend Real operator*(const Real& a, const Real& b) {
            return result(a.number * b.number, a, b.number, b, a.number);
        }
        friend Real sin(const Real& a) { return result(std::sin(a.number), a, std::cos(a.number), 0, 0); }
    };

    static Value value(const Real& number) { return number.number; }
    static std::int64_t identifier(const Real& number) { return number.identifier; }
    static std::int64_t last_identifier() { return dropped + std::int64_t(tape.size()); }
    static Value& adjoint(std::int64_t identifier) { return tape.at(std::size_t(identifier - dropped - 1)).adjoint; }

    static void register_input(Real& number) {
        tape.push_back({});
        number.identifier = last_identifier();
    }

    static bool is_recording() { return is_on; }
    static void set_recording(bool on) { is_on = on; }
    static Position position() { return tape.size(); }
    static void reset(Position down_to) { tape.resize(down_to); }
    static std::size_t bytes() { return tape.size() * sizeof(Statement); }

    static void evaluate(Position down_to) {
        for (Position place = tape.size(); place-- > down_to;)
            for (int each : {0, 1})
                if (const Statement& at = tape[place]; at.operands[each])
                    adjoint(at.operands[each]) += at.partials[each] * at.adjoint;
    }

    template <class Read>
    static void drop(Position down_to, Read read) {
        for (Position place = down_to; place < tape.size(); ++place)
            for (std::int64_t operand : tape[place].operands) read(operand);
        dropped += std::int64_t(tape.size() - down_to);
        reset(down_to);
    }

    struct Statement {
        std::int64_t operands[2];
        double partials[2], adjoint;
    };

    static inline std::vector<Statement> tape;
    static inline std::int64_t dropped = 0;
    static inline bool is_on = false;

    static Real result(double number, const Real& a, double by_a, const Real& b, double by_b) {
        Real made = number;
        if (is_on && (a.identifier || b.identifier)) {
            tape.push_back({{a.identifier, b.identifier}, {by_a, by_b}, 0});
            made.identifier = last_identifier();
        }
        return made;
    }
};
