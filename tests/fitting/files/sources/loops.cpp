#include <benchmark/benchmark.h>

static void count(benchmark::State& state, long steps) {
  for (auto _ : state)
    for (long i = 0; i < steps; ++i) benchmark::DoNotOptimize(i);
  state.SetComplexityN(state.range(0));
}

static void BM_linear(benchmark::State& state) {
  if (state.range(0) > 100000) state.SkipWithError("too large");
  count(state, state.range(0));
}
BENCHMARK(BM_linear)->RangeMultiplier(10)->Range(100, 1000000);

static void BM_square(benchmark::State& state) { count(state, state.range(0) * state.range(0)); }
BENCHMARK(BM_square)->RangeMultiplier(4)->Range(16, 256)->Unit(benchmark::kMicrosecond)->Complexity();

static void BM_grid(benchmark::State& state) { count(state, state.range(0) * state.range(1)); }
BENCHMARK(BM_grid)->ArgNames({"width", "rows"})->ArgsProduct({{1, 8}, {100, 1000, 10000}})->UseRealTime();

BENCHMARK_MAIN();
