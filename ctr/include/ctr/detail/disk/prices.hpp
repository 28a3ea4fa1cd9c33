// What a disk costs, found by using it as a gradient does. The system's cache is part of that.
#pragma once

#include <optional>

#include "../clock.hpp"
#include "store.hpp"

namespace ctr::detail {

struct DiskPrices {
    Count write, read;  // In picoseconds for each byte.
    Count latency;      // In nanoseconds, for each of the two.

    double there_and_back(Bytes bytes) const {
        return double(2 * latency) + double(write + read) * double(bytes) / 1000;
    }
};

// For records of about this size, on the slowest rank.
inline DiskPrices measure_disk(const Disk& disk, Bytes record_bytes, const Ranks& ranks) {
    auto mean_times = [&](Bytes size) {
        std::vector<char> bytes(size = std::min(size, disk.bound), 1);
        Bytes count = std::min(std::clamp<Bytes>(16 * MiB / (size + 1), 3, 32), disk.bound / std::max<Bytes>(size, 1));
        // Several small records share a page of the file, which only the first has to get.
        Bytes batch = std::clamp<Bytes>(16 * KiB / (size + 1), 1, std::max<Bytes>(count, 1));
        std::optional<DiskStore> store(disk);
        std::vector<DiskStore::Record> records;
        Time writing, reading;
        auto time_batches = [&](Time& time, auto use) {
            for (Bytes done = 0; done + batch <= count; done += batch) {
                Count start = now();
                for (Bytes each = 0; each < batch; ++each) use();
                time.add((now() - start) / Count(batch));
            }
        };
        time_batches(writing, [&] { records.push_back(store->write({bytes.data(), size})); });
        time_batches(reading, [&] { records.back().read(bytes), records.pop_back(); });
        return std::pair(writing.median(), reading.median());
    };
    Bytes size = std::max<Bytes>(1, std::min(std::clamp(record_bytes, KiB, 8 * MiB), disk.bound));
    auto [write_little, read_little] = mean_times(8);
    auto [write, read] = mean_times(size);
    Count latency = std::min(write_little, read_little);
    auto rate = [&](Count time) { return std::max<Count>(1, 1000 * (time - latency) / Count(size)); };
    DiskPrices prices{rate(write), rate(read), latency};
    ranks.agree_on(prices.write, prices.read, prices.latency);
    return prices;
}

}  // namespace ctr::detail
