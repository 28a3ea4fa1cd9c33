// Code as CoDiPack's users write it: `idioms NAME (profile TREE | run SCHEME | within BYTES | tape -)`. It prints JSON.
// It runs alone or under mpirun.
#include <Eigen/Dense>
#include <Eigen/Sparse>
#include <ctr/codipack.hpp>
#include <ctr/mpi.hpp>
#include <deque>
#include <map>
#include <valarray>

using Real = codi::RealReverse;
using Vector = Eigen::Matrix<Real, Eigen::Dynamic, 1>;
using Matrix = Eigen::Matrix<Real, Eigen::Dynamic, Eigen::Dynamic>;
using Adjoint = ctr::Adjoint<ctr::CoDiPack<Real>>;

std::string name;
int rank, ranks;
long runs;
std::size_t most_heap;

// A library's type, which cannot be given a member.
struct Probe {
    Real sum;
    std::vector<double> history;
};

template <>
struct ctr::Fields<Probe> {
    static auto of(Probe& probe) { return std::tie(probe.sum, probe.history); }
};

template <class Number>
using Dense = Eigen::Matrix<Number, Eigen::Dynamic, Eigen::Dynamic>;
template <class Number>
using Column = Eigen::Matrix<Number, Eigen::Dynamic, 1>;

struct System : codi::EigenLinearSystem<Real, Dense, Column> {
    void solveSystem(const MatrixReal* matrix, const VectorReal* b, VectorReal* x) { *x = matrix->lu().solve(*b); }
};

// The other rank's value, whose adjoint goes back to it.
Real exchange(const Real& mine) {
    static constexpr auto swap = [](const double* in, double* out) {
        MPI_Sendrecv(in, 1, MPI_DOUBLE, ranks - 1 - rank, 0, out, 1, MPI_DOUBLE, ranks - 1 - rank, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
    };
    Real theirs;
    codi::ExternalFunctionHelper<Real> helper;
    helper.addInput(mine);
    helper.addOutput(theirs);
    helper.callPrimalFunc(
        [](const double* x, std::size_t, double* y, std::size_t, codi::ExternalFunctionUserData*) { swap(x, y); });
    helper.addToTape([](const double*, double* x_bar, std::size_t, const double*, const double* y_bar, std::size_t,
                        codi::ExternalFunctionUserData*) { swap(y_bar, x_bar); });
    return theirs;
}

// Containers that do not lie in one block, and whose keys and patterns change.
struct Ledger {
    std::deque<Vector> levels;
    std::map<int, Real> sums;
    std::valarray<Real> weights;
    std::optional<std::complex<Real>> wave;
    Eigen::SparseMatrix<Real> matrix{4, 4};

    auto fields() { return std::tie(levels, sums, weights, wave, matrix); }

    virtual ~Ledger() = default;
    virtual Real response(const Real& x) const { return x; }
    void run() { Adjoint::loop("time", 40, &Ledger::step, *this); }

    void step(int number) {
        matrix.coeffRef(number % 4, number / 10) += 0.1 * weights[std::size_t(number % 3)];
        levels.push_back((matrix * levels.back() + levels.front()).unaryExpr([&](Real x) { return response(x); }));
        if (levels.size() > 3) levels.pop_front();
        sums[number] = levels.back()[0] + (sums.empty() ? Real(0) : sums.begin()->second);
        sums.erase(number - 2);
        if (number > 9) wave = wave.value_or(Real(1)) * std::complex<Real>(0.9, 0.1 * sums[number]);
    }
};

struct SaturatedLedger : Ledger {
    Real response(const Real& x) const override { return sin(x); }
};

Real keep_a_ledger(const Vector& controls) {
    SaturatedLedger ledger;
    ledger.levels = {Vector::Constant(4, controls[0])};
    ledger.weights = {controls[0], controls[1], controls[2]};
    name == "base class" ? ledger.run() : Adjoint::loop("time", 40, &Ledger::step, ledger);
    return ledger.wave->real();
}

class Solver {
public:
    Real run(const Vector& controls) {
        if (name == "containers" || name == "base class") return keep_a_ledger(controls);
        u = Vector::Constant(40 + 25 * rank, controls[0] + rank);
        coupling = Matrix::Identity(u.size(), u.size()) * controls[1];
        Adjoint::call("smooth", &Solver::smooth, *this, controls[2]);
        Adjoint::loop("time", 150, &Solver::step, *this, controls[2]);
        Real late = name == "member read after the loop" ? latest : Real(0);
        if (name == "member read by an external function") late = exchange(early);
        if (name == "member of the last step read by an external function") late = exchange(latest);
        return Adjoint::call("energy", &Solver::energy, *this) + late;
    }

    auto fields() { return std::tie(u, coupling, probe); }

private:
    Vector u;
    Matrix coupling;
    Probe probe;
    Real forgotten, early, latest;
    codi::PreaccumulationHelper<Real> helper;

    void smooth(const Real& rate) {
        Real left = name == "halo" ? exchange(u[u.size() - 1]) : u[u.size() - 1];
        for (Real& x : u) left = x = 0.7 * x + 0.3 * left + 0.01 * rate * sin(x);
    }

    Real energy() const { return u.squaredNorm() + probe.sum + probe.history.back() * 0; }

    void step(int number, const Real& rate) {
        ++runs;
        Adjoint::call("smooth", &Solver::smooth, *this, rate);
        if (name.rfind("preaccumulation", 0) == 0) preaccumulate(rate);
        if (name == "linear solver") solve(rate, 0);
        if (name == "member carried between steps") u[0] += 0 * (forgotten = u[1] * u[2] + 0.5 * forgotten);
        if (name == "member read by a later step's external function" && number == 23) u[0] += exchange(early);
        if (name == "member read by a later step's linear solver" && number == 23) solve(rate, early);
        latest = u[3] * u[4];
        if (number == 20) early = latest;
        probe.sum += u[number % u.size()] * coupling(0, 0);
        probe.history.push_back(number);
    }

    void preaccumulate(const Real& rate) {
        for (long i = 1; i < u.size(); ++i) {
            // With fewer inputs than outputs it runs forwards, and else backwards.
            bool is_forward = name == "preaccumulation forwards";
            is_forward ? helper.start(rate) : helper.start(u[i], rate, coupling(1, 1));
            Real growth = is_forward ? Real(rate * rate) : Real(rate * cos(u[i]) * coupling(1, 1)), other = sin(growth);
            helper.finish(name == "preaccumulation that stores adjoints", growth, other);
            u[i] += 0.01 * (growth + other);
        }
    }

    void solve(const Real& rate, const Real& entry) {
        Matrix matrix = coupling;
        matrix(0, 1) = 0.1 * rate;
        matrix(1, 0) = entry;
        Vector next = u;
        codi::solveLinearSystem(System(), matrix, u, next);
        u = next;
        most_heap = std::max(most_heap, mallinfo2().uordblks);
    }
};

// Its argument is no more than an address.
Real through_a_view(const Vector& controls) {
    Vector u = controls;
    Eigen::Map<Vector> view(u.data(), u.size());
    Adjoint::loop("time", 3, [](Eigen::Map<Vector>& v) { v[0] = v[0] * v[1]; }, view);
    return u[0];
}

Adjoint::Result on_one_tape(Vector controls) {
    Real::Tape& tape = Real::getTape();
    tape.setActive();
    for (Real& control : controls) tape.registerInput(control);
    Real value = Solver().run(controls);
    value.setGradient(1);
    tape.evaluate();
    Adjoint::Result result{value.getValue(), {}, 0};
    for (const Real& control : controls) result.gradient.push_back(control.getGradient());
    return result;
}

int main(int count, char** words) try {
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    name = words[1];
    if (ranks > 1 && name != "no ranks") Adjoint::ranks = ctr::ranks_of(MPI_COMM_WORLD);
    if (const char* folder = std::getenv("DISK_FOLDER")) Adjoint::disk.folder = folder;
    std::string mode = words[2], given = words[3 + (count > 4 ? rank : 0)];
    Vector controls = Eigen::Vector3d(0.3, 1.01, 0.8).cast<Real>();
    if (name == "view") Adjoint::gradient(ctr::MiB, through_a_view, controls);
    if (mode == "profile") Adjoint::profile(given, &Solver::run, Solver(), controls);
    for (int each = 0; each < (mode == "profile" ? 0 : mode == "tape" ? 1 : 2); ++each) {
        runs = 0;
        std::size_t heap = most_heap = mallinfo2().uordblks;
        auto [value, gradient, peak] = mode == "tape" ? on_one_tape(controls)
                                       : mode == "run"
                                           ? Adjoint::gradient(given, &Solver::run, Solver(), controls)
                                           : Adjoint::gradient(std::stoul(given), &Solver::run, Solver(), controls);
        std::printf(R"({"rank": %d, "peak": %zu, "heap": %zu, "runs": %ld, "gradient": [%.17g, %.17g, %.17g]})"
                    "\n",
                    rank, peak, most_heap - heap, runs, gradient[0], gradient[1], gradient[2]);
        std::fflush(stdout);
    }
    MPI_Finalize();
} catch (const ctr::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    MPI_Finalize();
    return 1;
}
