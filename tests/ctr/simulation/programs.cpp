// Small programs for the header's tests: `programs NAME VARIANT profile TREE | run SCHEME | within BYTES | tape`.
// It prints a line of JSON for each gradient, and `run` and `within` take two. So does `least`, within what a refusal
// names.
// The variables DISK_FOLDER and DISK_BOUND give it a disk.
#ifdef SMALL_TOOL
#include "small_tool.hpp"
using Tool = SmallTool;
std::size_t tape_in_use() { return Tool::bytes(); }
#else
#include <ctr/codipack.hpp>
using Tool = ctr::CoDiPack<codi::RealReverse>;
// A statement takes a byte and its adjoint, and each operand a partial derivative and an identifier.
std::size_t tape_in_use() {
    auto& tape = Tool::Real::getTape();
    return 9 * tape.getParameter(codi::TapeParameters::StatementSize) +
           12 * tape.getParameter(codi::TapeParameters::JacobianSize);
}
#endif

#include <csignal>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <map>
#include <random>

// The tests' own account of the memory: the tool's tape, and all fields that are alive.
std::size_t field_bytes = 0, most_bytes = 0;

template <class T>
struct Counting : std::allocator<T> {
    template <class Other>
    struct rebind {
        using other = Counting<Other>;
    };

    T* allocate(std::size_t size) {
        field_bytes += size * sizeof(T);
        return std::allocator<T>::allocate(size);
    }

    void deallocate(T* at, std::size_t size) {
        field_bytes -= size * sizeof(T);
        std::allocator<T>::deallocate(at, size);
    }
};

struct Metered : Tool {
    static void evaluate(const Position& down_to) {
        most_bytes = std::max(most_bytes, tape_in_use() + field_bytes);
        Tool::evaluate(down_to);
    }
};

using Real = Tool::Real;
using Field = std::vector<Real, Counting<Real>>;
using Adjoint = ctr::Adjoint<Metered>;

constexpr std::size_t cells = 100;
std::string variant;
std::map<std::string, long> runs;

void mix(Field& u, const Real& rate, int sweeps) {
    ++runs["mix"];
    for (int sweep = 0; sweep < sweeps; ++sweep)
        for (std::size_t i = 0; i < cells; ++i) u[i] = u[i] * 0.9 + rate * sin(u[(i + 1) % cells] + u[i]);
}

Real misfit(const Field& u) {
    ++runs["misfit"];
    Real sum = 0;
    for (const Real& value : u) sum = sum + value * value;
    return sum;
}

// A loop inside a loop, between two calls.

void iteration(int, Field& u, const Real& rate) {
    ++runs["iterations step"];
    Adjoint::call("mix", mix, u, rate, variant == "larger tapes" ? 2 : 1);
}

void time_step(int number, Field& u, const Real& rate) {
    ++runs["time step"];
    u[0] = u[0] + rate * double(number);
    int iterations = variant == "more iterations" && number == 17 ? 7 : 6;
    Adjoint::loop("iterations", iterations, iteration, u, rate);
    if (variant == "no mixing" && number == 20) return;
    Adjoint::call(variant == "renamed" && number == 9 ? "stir" : "mix", mix, u, rate, 2);
    if (variant == "mixing twice" && number == 3) Adjoint::call("mix", mix, u, rate, 1);
}

Real nested(const Field& start, const Real& rate) {
    Field u = start;
    Adjoint::call("mix", mix, u, rate, 3);
    Adjoint::loop("time", variant == "longer" ? 61 : variant == "shorter" ? 59 : 60, time_step, u, rate);
    return Adjoint::call("misfit", misfit, u);
}

// Each step iterates until its residual is small, which takes from one to a dozen iterations.

bool converging(int, Field& u, Real& residual, const Real& rate) {
    ++runs["newton step"];
    Adjoint::call("mix", mix, u, rate, 1);
    residual = residual * 0.5;
    return Tool::value(residual) > 1e-3;
}

void implicit_step(int number, Field& u, const Real& rate) {
    ++runs["time step"];
    Real residual = rate * (0.01 * (1 << (number * number / 3 % 12)));
    Adjoint::loop("newton", 100, converging, u, residual, rate);
    u[1] = u[1] + residual;
}

Real varying(const Field& start, const Real& rate) {
    Field u = start;
    Adjoint::loop("time", 14, implicit_step, u, rate);
    return misfit(u);
}

// No two steps are equal, so the tree has no `repeat` and its schemes are plain lists.

void growing_step(int number, Field& u, const Real& rate) {
    ++runs["time step"];
    Adjoint::call("mix", mix, u, rate, 1 + number % 5);
}

Real unequal(const Field& start, const Real& rate) {
    Field u = start;
    Adjoint::loop("time", variant == "shorter" ? 4 : 20, growing_step, u, rate);
    return misfit(u);
}

// A loop that ends itself, after the steps that the variant says. It reads a large constant, and writes output.

long written = 0;

bool adaptive_step(int number, Field& u, const Field& medium, int steps) {
    ++runs["time step"];
    written += !Adjoint::is_rerun();
    mix(u, medium[std::size_t(number) % medium.size()], variant == "one long step" && number == 70 ? 9 : 3);
    if (variant == "output" && number % 25 == 24) misfit(u);
    return number + 1 < steps;
}

Real adaptive(const Field& start, const Real& rate) {
    Field u = start, medium;
    for (std::size_t i = 0; i < 10 * cells; ++i) medium.push_back(rate + 1e-3 * start[i % cells]);
    int steps = std::atoi(variant.c_str());
    Adjoint::loop("time", ctr::until_done, adaptive_step, u, medium, steps ? steps : 200);
    return misfit(u);
}

// Two loops in a row, of which the first could take all the memory.

Real twice(const Field& start, const Real& rate) {
    Field u = start, medium = {rate};
    Adjoint::loop("spin-up", ctr::until_done, adaptive_step, u, medium, 120);
    Adjoint::loop("time", ctr::until_done, adaptive_step, u, medium, 200);
    return misfit(u);
}

// Each step changes one cell. The variant is the number of steps, and a few tape less than a snapshot takes.

Real sparing(const Field& start, const Real& rate) {
    Field u = start;
    auto step = [](int number, Field& v, const Real& r, int steps) {
        ++runs["time step"];
        v[0] = sin(v[0] * r + v[std::size_t(number) % v.size()]);
        return number + 1 < steps;
    };
    u.resize(28 * cells, rate);
    u.resize(std::stoi(variant) < 100 ? 30 * cells : 2);  // The last are passive.
    Adjoint::loop("time", ctr::until_done, step, u, rate, std::stoi(variant));
    return u[0];
}

// A state with long and short fields, of which one is constant. Its last step may do harm to the gradient's file.

struct Layers {
    Field top, bed, probes, bottom;

    auto fields() { return std::tie(top, bed, probes, bottom); }
};

void harm_the_disk() {
    if (variant == "killed") std::raise(SIGKILL);
    for (const auto& open : std::filesystem::directory_iterator("/proc/self/fd")) {
        if (std::filesystem::read_symlink(open).parent_path() != Adjoint::disk.folder) continue;
        if (variant == "damaged") std::fstream(open.path()).seekp(100) << "damage";
        if (variant == "cut short") std::filesystem::resize_file(open, 100);
    }
}

Real layered(const Field& start, const Real& rate) {
    Layers layers{Field(90 * cells, rate), start, start, Field(100 * cells, start[1])};
    auto step = [](int number, Layers& it, const Real& r) {
        ++runs["time step"];
        mix(it.top, r, 30);
        for (std::size_t i = 0; i < cells; ++i)
            it.probes[i] = it.bottom[99 * i] = it.top[i] * it.bed[i] + it.bottom[99 * i] * 0.5;
        if (number == 39 && !Adjoint::is_rerun()) harm_the_disk();
    };
    Adjoint::loop("time", 40, step, layers, rate);
    return misfit(layers.probes);
}

// Calls and loops that nest at random, from the seed that is the variant. With an odd seed, no two steps are alike.

bool random_step(int number, Field& u, const Real& rate, unsigned seed, int depth);

void random_body(Field& u, const Real& rate, unsigned seed, int depth) {
    std::minstd_rand draw(seed);
    draw.discard(2);
    for (unsigned part = 0, parts = 1 + draw() % 3; part < parts; ++part) {
        std::string name(1, char('a' + draw() % 3));
        unsigned kind = depth ? draw() % 4 : 0, inner = unsigned(draw());
        auto step = [](int number, Field& v, const Real& r, unsigned s, int d) { random_step(number, v, r, s, d); };
        if (kind == 0) mix(u, rate * 0.1, int(draw() % 4));
        if (kind == 1) Adjoint::call("call " + name, random_body, u, rate, inner, depth - 1);
        if (kind == 2) Adjoint::loop("loop " + name, draw() % (4u * unsigned(depth)), step, u, rate, inner, depth - 1);
        if (kind == 3) Adjoint::loop("iteration " + name, ctr::until_done, random_step, u, rate, inner, depth - 1);
    }
    u[draw() % cells] = u[draw() % cells] * rate + u[0];
}

bool random_step(int number, Field& u, const Real& rate, unsigned seed, int depth) {
    random_body(u, rate, seed + unsigned(std::stoi(variant) % 2 * number), depth);
    for (Real& value : u) value = sin(value);
    return unsigned(number) < seed % (3u + 8u * unsigned(depth));
}

Real at_random(const Field& start, const Real& rate) {
    Field u = start;
    Adjoint::call("body", random_body, u, rate, unsigned(std::stoi(variant)), 3);
    random_body(u, rate, unsigned(std::stoi(variant)) + 1000, 2);
    return misfit(u) * rate;
}

// No loops, and every kind of argument: members, passive values that change, copies, results and constant data.

struct Mesh {
    double width;
};

struct Flow {
    Field u;
    std::array<Real, 2> ends;
    int generation;
    std::string label;

    auto fields() { return std::tie(u, ends, generation, label); }
};

std::pair<Real, Field> refine(Field u, Real rate, const Mesh* mesh) {
    ++runs["refine"];
    rate = rate * mesh->width;
    Adjoint::call("mix", mix, u, rate, 2);
    return {Adjoint::call("misfit", misfit, u), u};
}

void advance(Flow& flow, const Real& rate, const Mesh* mesh) {
    ++runs["advance"];
    std::tie(flow.ends[0], flow.u) = Adjoint::call("refine", refine, flow.u, rate, mesh);
    flow.ends[1] = flow.generation++ ? flow.ends[1] * flow.ends[0] : Real(2);
    flow.label += "+";
    flow.u[flow.label.size()] = sin(flow.ends[1]);
}

Real arguments(const Field& start, const Real& rate) {
    static const Mesh mesh{0.7};
    Flow flow{start, {}, 0, ""};
    Adjoint::call("advance", advance, flow, rate, &mesh);
    Adjoint::call("advance", advance, flow, rate, &mesh);
    return misfit(flow.u) + flow.ends[1];
}

// Calls that cannot be run again from a checkpoint.

Real global;

void careless(Field& u, const Field& other) {
    static int calls = 0;
    if (variant == "reads a global") u[0] = u[0] * global;
    if (variant == "writes a global") global = u[0] * u[1];
    if (variant == "counts its calls") u[0] = u[0] * double(++calls);
    if (variant == "throws") throw std::domain_error("diverged");
    if (variant == "switches the tape on") Tool::set_recording(true);
    u[1] = u[1] * other[2];
}

Real faulty(const Field& start, const Real& rate) {
    Field u = start;
    global = rate * rate;
    try {
        Adjoint::call("careless", careless, u, variant == "shares an argument" ? u : start);
    } catch (const std::exception&) {
    }
    return misfit(u) * global;
}

Adjoint::Result on_one_tape(Real (*program)(const Field&, const Real&), Field start, Real rate) {
    Tool::set_recording(true);
    auto beginning = Tool::position();
    for (Real& control : start) Tool::register_input(control);
    Tool::register_input(rate);
    Real value = program(start, rate);
    Tool::adjoint(Tool::identifier(value)) = 1;
    Tool::evaluate(beginning);
    Adjoint::Result result{Tool::value(value), {}, 0};
    for (const Real& control : start) result.gradient.push_back(Tool::adjoint(Tool::identifier(control)));
    result.gradient.push_back(Tool::adjoint(Tool::identifier(rate)));
    return result;
}

void print(const Adjoint::Result& result) {
    std::printf(
        R"({"value": %.17g, "peak": %zu, "metered": %zu, "field": %zu, "written": %ld, "disk": %zu, "runs": {"": 0)",
        result.value, result.peak, std::exchange(most_bytes, 0), cells * sizeof(Real), std::exchange(written, 0),
        Adjoint::disk_peak());
    for (const auto& [name, count] : std::exchange(runs, {})) std::printf(R"(, "%s": %ld)", name.c_str(), count);
    const char* before = R"(}, "gradient": [)";
    for (double derivative : result.gradient) std::printf("%s%.17g", std::exchange(before, ", "), derivative);
    std::puts("]}");
}

int main(int count, char** words) try {
    std::map<std::string, Real (*)(const Field&, const Real&)> programs = {
        {"nested", nested},   {"varying", varying},  {"unequal", unequal},     {"adaptive", adaptive},
        {"twice", twice},     {"random", at_random}, {"arguments", arguments}, {"faulty", faulty},
        {"sparing", sparing}, {"layered", layered}};
    auto program = programs.at(words[1]);
    std::string mode = words[3];
    variant = words[2];
    Field start(cells);
    for (std::size_t i = 0; i < cells; ++i) start[i] = std::cos(double(i));
    Real rate = 0.11;
    if (const char* folder = std::getenv("DISK_FOLDER")) Adjoint::disk.folder = folder;
    if (const char* bytes = std::getenv("DISK_BOUND")) Adjoint::disk.bound = std::stoul(bytes);
    if (variant == "tolerant") Adjoint::tolerance = 5;
    if (mode == "tape") return print(on_one_tape(program, start, rate)), 0;
    if (mode == "profile") return Adjoint::profile(words[4], program, start, rate), 0;

    // A gradient must find the tape as a profile or an earlier gradient did.
    if (count > 5) Adjoint::profile(words[5], program, start, rate);
    std::size_t bound = mode == "within" ? std::stoul(words[4]) : 0;
    try {
        if (mode == "least") Adjoint::gradient(1, program, start, rate);
    } catch (const ctr::BoundError& error) {
        bound = error.needed;
    }
    runs.clear();
    for (int each = 0; each < 2; ++each)
        print(mode == "run" ? Adjoint::gradient(words[4], program, start, rate)
                            : Adjoint::gradient(bound, program, start, rate));
} catch (const ctr::Error& error) {
    std::fputs(error.what(), stderr);
    return 1;
}
