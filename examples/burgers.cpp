// The adjoint of Burgers' equation, u_t + (u^2 / 2)_x = nu u_xx on a ring, over 2,000 time steps.
//
// The objective is the energy, integrated over time. The controls are the initial values and the viscosity.
//
//     c++ -std=c++17 -O2 -I"$(ctr include)" -I"$CODIPACK_INCLUDE" burgers.cpp -o burgers
//     ./burgers within 2          needs nothing but the bound, in MiB
//     ./burgers profile tree.json
//     ctr solve tree.json --bound 2MiB -o scheme.json
//     ./burgers run scheme.json
//
// The number of gradients may follow each command. The last is printed, as a program's first has checks that
// later ones do without. If the variable DISK_FOLDER names a folder, that is the disk.
//
// To compare with, `./burgers tape` keeps the whole tape, and `./burgers differences` takes finite differences.
#include <cmath>
#include <cstdio>
#include <ctime>
#include <ctr/codipack.hpp>

using Real = codi::RealReverse;
using Field = std::vector<Real>;
using Adjoint = ctr::Adjoint<ctr::CoDiPack<Real>>;

constexpr int cells = 128, steps = 2000;
constexpr double dx = 1.0 / cells, dt = 2.5e-4;

struct {
    long step, stage, convection, diffusion;
} runs;

// The solver.

int wrap(int cell) { return (cell + cells) % cells; }

// Finite volumes, with van Albada's limiter and Rusanov's flux.
Field convection(const Field& u) {
    ++runs.convection;
    Field slope(cells), flux(cells), change(cells);
    for (int i = 0; i < cells; ++i) {
        Real behind = u[i] - u[wrap(i - 1)], ahead = u[wrap(i + 1)] - u[i];
        slope[i] = behind * ahead * (behind + ahead) / (behind * behind + ahead * ahead + 1e-6);
    }
    for (int i = 0; i < cells; ++i) {
        Real left = u[i] + slope[i] / 2, right = u[wrap(i + 1)] - slope[wrap(i + 1)] / 2;
        Real squares = left * left + right * right;
        flux[i] = squares / 4 - sqrt(squares + 1e-6) * (right - left) / 2;
    }
    for (int i = 0; i < cells; ++i) change[i] = (flux[wrap(i - 1)] - flux[i]) / dx;
    return change;
}

Field diffusion(const Field& u, const Real& viscosity) {
    ++runs.diffusion;
    Field change(cells);
    for (int i = 0; i < cells; ++i) change[i] = viscosity * (u[wrap(i - 1)] - 2 * u[i] + u[wrap(i + 1)]) / (dx * dx);
    return change;
}

// One step of Euler's method.
Field stage(const Field& u, const Real& viscosity) {
    ++runs.stage;
    Field next = Adjoint::call("convection", convection, u);
    Field diffused = Adjoint::call("diffusion", diffusion, u, viscosity);
    for (int i = 0; i < cells; ++i) next[i] = u[i] + dt * (next[i] + diffused[i]);
    return next;
}

// Heun's method.
void step(int, Field& u, Real& energy, const Real& viscosity) {
    ++runs.step;
    Field once = Adjoint::call("stage", stage, u, viscosity);
    Field twice = Adjoint::call("stage", stage, once, viscosity);
    for (int i = 0; i < cells; ++i) {
        u[i] = (u[i] + twice[i]) / 2;
        energy += u[i] * u[i] * (dx * dt / 2);
    }
}

// The controls are the initial values, and then the viscosity.
Real objective(const Field& controls) {
    Field u(controls.begin(), controls.begin() + cells);
    Real energy = 0;
    Adjoint::loop("time", steps, step, u, energy, controls.back());
    return energy;
}

// Two other ways to the gradient, in which the marks only call their functions.

Adjoint::Result on_one_tape(Field controls) {
    Real::Tape& tape = Real::getTape();
    tape.setActive();
    for (Real& control : controls) tape.registerInput(control);
    Real value = objective(controls);
    tape.setPassive();
    value.setGradient(1);
    tape.evaluate();
    Adjoint::Result result{value.getValue(), {}, std::size_t(tape.getTapeValues().getUsedMemorySize())};
    for (const Real& control : controls) result.gradient.push_back(control.getGradient());
    tape.reset();
    return result;
}

// For every 16th control, of which the last is the viscosity.
Adjoint::Result by_differences(const Field& controls) {
    constexpr double nudge = 1e-6;
    Adjoint::Result result{objective(controls).getValue(), {}, 0};
    for (int i = 0; i <= cells; i += 16) {
        Field above = controls, below = controls;
        above[i] += nudge;
        below[i] -= nudge;
        result.gradient.push_back((objective(above).getValue() - objective(below).getValue()) / (2 * nudge));
    }
    return result;
}

int main(int count, char** words) try {
    std::string mode = count > 1 ? words[1] : "";
    bool takes_word = mode == "within" || mode == "profile" || mode == "run";
    int needed = takes_word ? 3 : 2;
    if ((!takes_word && mode != "tape" && mode != "differences") || count < needed || count > needed + 1) {
        std::fputs("usage: burgers (within MIB | profile TREE | run SCHEME | tape | differences) [GRADIENTS]\n",
                   stderr);
        return 2;
    }
    if (const char* folder = std::getenv("DISK_FOLDER")) Adjoint::disk.folder = folder;
    Field controls;
    for (int i = 0; i < cells; ++i) controls.push_back(0.3 + std::sin(2 * std::acos(-1.0) * (i + 0.3) * dx));
    controls.push_back(0.01);
    if (mode == "profile") {
        Adjoint::profile(words[2], objective, controls);
        return 0;
    }

    Adjoint::Result result{};
    std::clock_t start = 0;
    for (int left = count > needed ? std::max(1, std::atoi(words[needed])) : 1; left--;) {
        runs = {};
        start = std::clock();
        result = mode == "within" ? Adjoint::gradient(std::atof(words[2]) * ctr::MiB, objective, controls)
                 : mode == "run"  ? Adjoint::gradient(words[2], objective, controls)
                 : mode == "tape" ? on_one_tape(controls)
                                  : by_differences(controls);
    }
    std::printf("objective %.17g\npeak      %zu\ndisk      %zu\nseconds   %.4f\n", result.value, result.peak,
                Adjoint::disk_peak(), double(std::clock() - start) / CLOCKS_PER_SEC);
    std::printf("runs      time step %ld, stage %ld, convection %ld, diffusion %ld\ngradient ", runs.step, runs.stage,
                runs.convection, runs.diffusion);
    for (double derivative : result.gradient) std::printf(" %.17g", derivative);
    std::puts("");
} catch (const ctr::Error& error) {
    std::fprintf(stderr, "burgers: %s\n", error.what());
    return 1;
}
