#!/usr/bin/env bash
# Makes the files in the folder above, but for jmh.*, which follow JMH's format and hold made-up scores.
# Needs pytest-benchmark, hyperfine, libbenchmark-dev and g++.
set -euo pipefail
sources=$(cd "$(dirname "$0")" && pwd)
files=$(dirname "$sources")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
cp "$sources"/* .

pytest -q sorting.py --benchmark-json pytest-benchmark.json
pytest-benchmark compare pytest-benchmark.json --csv pytest-benchmark.csv

seq 9 >input
hyperfine -N --runs 3 -i -L n 1,2,4,8 'sleep 0.0{n}' 'sh -c "sha1sum input; sleep 0.{n}; test {n} != 8"' \
    --export-json hyperfine.json --export-csv hyperfine.csv
hyperfine -N --runs 3 'head -c 1M /dev/zero' 'head -c 10M /dev/zero' 'head -c 100M /dev/zero' \
    --export-json hyperfine-names.json

g++ -O1 loops.cpp -lbenchmark -o loops
for format in json csv; do
    ./loops --benchmark_min_time=0.01 --benchmark_repetitions=2 --benchmark_out=google.$format --benchmark_out_format=$format
done

# What describes the machine is of no use to a test.
python - "$files" <<'PYTHON'
import json, pathlib, sys

UNNEEDED = {"machine_info", "commit_info", "host_name"}
for file in [*pathlib.Path().glob("*.json"), *pathlib.Path().glob("*.csv")]:
    text = file.read_bytes().decode()
    if file.suffix == ".json":
        kept = json.loads(text, object_hook=lambda fields: {k: v for k, v in fields.items() if k not in UNNEEDED})
        text = json.dumps(kept) + "\n"
    (pathlib.Path(sys.argv[1]) / file.name).write_bytes(text.encode())
PYTHON
