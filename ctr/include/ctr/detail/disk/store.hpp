// What one gradient keeps on the disk.
//
// A record takes the lowest free bytes, in pieces if need be, so the file is never longer than the most that it held.
// Its checksum stays in memory.
#pragma once

#include <algorithm>
#include <map>
#include <memory>

#include "../arguments/visitors.hpp"
#include "file.hpp"

namespace ctr::detail {

inline std::uint64_t checksum(std::string_view bytes) {
    constexpr std::size_t lanes = 8;  // They do not wait for each other.
    std::uint64_t hashes[lanes] = {1, 2, 3, 4, 5, 6, 7, 8}, hash = bytes.size();
    for (; bytes.size() >= sizeof hashes; bytes.remove_prefix(sizeof hashes)) {
        std::uint64_t words[lanes];
        std::memcpy(words, bytes.data(), sizeof words);
#pragma GCC unroll 8
        for (std::size_t lane = 0; lane < lanes; ++lane) mix_into(hashes[lane], words[lane]);
    }
    for (std::uint64_t lane : hashes) mix_into(hash, lane);
    for (unsigned char byte : bytes) mix_into(hash, byte);
    return hash;
}

class DiskStore {
    struct Extent {
        Bytes place, size;
    };

public:
    // It frees its room when it goes, which must be before its store does.
    class Record {
    public:
        Record(Record&&) = default;
        Record& operator=(Record&&) = delete;

        ~Record() {
            for (const Extent& extent : extents) store->release(extent);
        }

        // The bytes lie at the start of the buffer.
        std::string_view read(std::vector<char>& buffer) const {
            Bytes size = 0;
            for (const Extent& extent : extents) size += extent.size;
            if (buffer.size() < size) buffer.resize(size);
            char* to = buffer.data();
            for (auto [place, bytes] : extents) store->file.read(std::exchange(to, to + bytes), bytes, place);
            if (checksum({buffer.data(), size}) == sum) return {buffer.data(), size};
            throw disk_error(store->folder, "its file is damaged, as it no longer holds what was written");
        }

    private:
        friend DiskStore;
        DiskStore* store;
        std::uint64_t sum;
        std::vector<Extent> extents;

        Record(DiskStore* its, std::uint64_t of_bytes) : store(its), sum(of_bytes) {}
    };

    const std::string folder;
    const Bytes bound;
    Bytes used = 0, peak = 0;

    explicit DiskStore(const Disk& disk) : folder(disk.folder), bound(std::min(disk.bound, no_bound)), file(folder) {}

    // The caller has seen to it that they fit.
    Record write(std::string_view bytes) {
        Record record(this, checksum(bytes));
        while (!bytes.empty()) {
            Extent extent = record.extents.emplace_back(claim(bytes.size()));
            file.write(bytes.data(), extent.size, extent.place);
            bytes.remove_prefix(extent.size);
        }
        return record;
    }

private:
    NamelessFile file;
    std::map<Bytes, Bytes> gaps = {{no_bound, 0}};  // From the end of each to its start.

    Extent claim(Bytes most) {
        auto& [end, start] = *gaps.begin();
        Extent extent{start, std::min(most, end - start)};
        if ((start += extent.size) == end) gaps.erase(gaps.begin());
        peak = std::max(peak, used += extent.size);
        return extent;
    }

    void release(Extent extent) {
        used -= extent.size;
        Bytes start = extent.place, end = start + extent.size;
        if (auto before = gaps.find(start); before != gaps.end()) start = before->second, gaps.erase(before);
        auto after = gaps.upper_bound(end);
        (after->second == end ? after->second : gaps[end]) = start;
    }
};

}  // namespace ctr::detail
