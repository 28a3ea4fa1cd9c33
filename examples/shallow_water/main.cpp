// An optimisation whose gradients keep within a bound on memory, while the number of time steps moves.
//
//     c++ -std=c++17 -O2 -I"$(ctr include)" -I"$CODIPACK_INCLUDE" $(pkg-config --cflags eigen3) main.cpp -o water
//     ./water within 8            needs nothing but the bound, in MiB
//     ./water profile tree.json
//     ctr solve tree.json --bound 8MiB -o scheme.json
//     ./water run scheme.json
//
// `./water tape -` keeps the whole tape. The number of iterations and the simulated seconds may follow each command.
// If the variable DISK_FOLDER names a folder, that is the disk.
#include "inversion.hpp"

int main(int count, char** words) try {
    std::string mode = count > 2 ? words[1] : "";
    if (mode != "within" && mode != "profile" && mode != "run" && mode != "tape") {
        std::fputs("usage: water (within MIB | profile TREE | run SCHEME | tape -) [ITERATIONS [SECONDS]]\n", stderr);
        return 2;
    }
    if (const char* folder = std::getenv("DISK_FOLDER")) Adjoint::disk.folder = folder;
    Inversion inversion(count > 4 ? std::stod(words[4]) : 6000);
    ShallowWater solver(inversion.basin, inversion.duration, inversion.observed, inversion.log);
    if (mode == "profile") {
        Adjoint::profile(words[2], &ShallowWater::misfit_of, solver, inversion.controls.cast<Real>());
        return 0;
    }
    inversion.optimise(count > 3 ? std::stoi(words[3]) : 20, [&](const Vector& controls) -> Evaluation {
        if (mode == "tape") return on_one_tape(solver, controls);
        auto [value, gradient, peak] =
            mode == "run"
                ? Adjoint::gradient(words[2], &ShallowWater::misfit_of, solver, controls)
                : Adjoint::gradient(std::stod(words[2]) * ctr::MiB, &ShallowWater::misfit_of, solver, controls);
        return {value, gradient, peak};
    });
} catch (const std::exception& error) {
    std::fprintf(stderr, "water: %s\n", error.what());
    return 1;
}
