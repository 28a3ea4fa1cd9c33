// The pages of a CoDiPack tape, which it never gives back by itself.
#pragma once

#include <algorithm>
#include <codi.hpp>
#include <cstdint>
#include <utility>
#include <vector>

#ifdef __linux__
#include <sys/mman.h>
#include <unistd.h>
#endif

namespace ctr::detail {

enum class Paging {
    give_back,  // They read as zeros from now on, and take no memory until they are written.
    fetch,      // They are resident from now on. That is far quicker than a fault for each.
};

// For the whole pages in this range.
inline void page([[maybe_unused]] Paging paging, [[maybe_unused]] const void* first,
                 [[maybe_unused]] const void* last) {
#ifdef __linux__
    static const auto size = std::uintptr_t(sysconf(_SC_PAGESIZE));
    constexpr int populate_write = 23;  // Older headers lack its name, and kernels before 5.14 decline it.
    std::uintptr_t from = (std::uintptr_t(first) + size - 1) / size * size, to = std::uintptr_t(last) / size * size;
    if (from < to)
        madvise(reinterpret_cast<void*>(from), to - from, paging == Paging::fetch ? populate_write : MADV_DONTNEED);
#endif
}

// CoDiPack offers these to a derived tape only.
template <class Tape>
struct Insides : Tape {
    static auto& statements(Tape& tape) { return tape.*&Insides::statementData; }
    static auto& jacobians(Tape& tape) { return tape.*&Insides::jacobianData; }
    static auto& all_data(Tape& tape) { return tape.*&Insides::llfByteData; }
    static auto& adjoint_vector(Tape& tape) {
        using Vector = std::vector<typename Tape::Gradient>;
        auto& wrapped = tape.*&Insides::adjoints;
        static_assert(sizeof wrapped == sizeof(Vector), "ctr: this CoDiPack keeps its adjoints in an unknown way");
        return *static_cast<Vector*>(static_cast<void*>(&wrapped));
    }
    static const void* external_function_entry() { return Insides::lowLevelFunctionLookup->data(); }
};

// Between reverse sweeps all of CoDiPack's adjoints are zero, so their pages can be given back at any time.
template <class Tape>
class Pages {
    using Value = typename Tape::Real;
    using Identifier = typename Tape::Identifier;

public:
    static constexpr std::size_t statement_bytes = sizeof(codi::Config::ArgumentSize) + sizeof(Value);
    static constexpr std::size_t jacobian_bytes = sizeof(Value) + sizeof(Identifier);

    explicit Pages(Tape& its) : tape(its) {}

    // CoDiPack would add 16 MiB of adjoints at a time, and hold the old and the new vector together.
    void reserve_adjoints(std::size_t count) {
        std::vector<Value>& adjoints = Insides<Tape>::adjoint_vector(tape);
        std::size_t size = adjoints.size(), larger = std::max<std::size_t>(count + count / 64, 1 << 19);
        if (count < size) return;
        if (larger > adjoints.capacity()) {
            // The program may have left adjoints of its own there, before it asked for a gradient.
            if (std::all_of(adjoints.begin(), adjoints.end(), [](Value adjoint) { return adjoint == 0; }))
                adjoints = std::vector<Value>(), size = 0;
            adjoints.reserve(4 * larger);
        }
        // Those of the tape and the next few will be used soon, and pages are slow to get again. The identifiers of
        // tape that is on the disk lie before them.
        std::size_t first = identifiers() - statements(), end = size           ? size + (1 << 18)
                                                                : statements() ? identifiers()
                                                                               : 0;
        while (adjoints.size() < larger) {
            std::size_t from = adjoints.size(), to = std::min(larger, from + (1 << 19));
            page(Paging::fetch, adjoints.data() + from, adjoints.data() + to);
            adjoints.resize(to);
            give_back_adjoints(to < first ? from : std::max(from, end));
        }
    }

    // The pages for so many more bytes, if the tape goes on with the same mix of entries.
    void fetch(std::size_t more_bytes) {
        note_use();
        double growth = 1 + double(more_bytes) / double(std::max<std::size_t>(used_bytes(), 1 << 20));
        auto fetch_to = [&](auto& data, std::size_t& most, std::size_t used, auto... entries) {
            std::size_t end = std::min(capacity_of(data), std::size_t(double(used) * growth));
            if (most < end) page_entries<decltype(entries)...>(Paging::fetch, data, std::exchange(most, end), end);
        };
        fetch_to(Insides<Tape>::statements(tape), most_statements, statements(), codi::Config::ArgumentSize());
        fetch_to(Insides<Tape>::jacobians(tape), most_jacobians, jacobians(), Value(), Identifier());
    }

    std::size_t allocated_bytes() const {
        std::size_t bytes = Insides<Tape>::adjoint_vector(tape).capacity() * sizeof(Value);
        auto add = [&](auto* chunk) { bytes += chunk->getSize() * chunk->EntrySize; };
        Insides<Tape>::all_data(tape).forEachChunk(add, true);
        return bytes;
    }

    void give_back_adjoints(std::size_t first) {
        const std::vector<Value>& adjoints = Insides<Tape>::adjoint_vector(tape);
        page(Paging::give_back, adjoints.data() + std::min(first, adjoints.size()), adjoints.data() + adjoints.size());
    }

    // Before the tape is cut back.
    void note_use() {
        most_statements = std::max(most_statements, statements());
        most_jacobians = std::max(most_jacobians, jacobians());
    }

    std::size_t resident_bytes() {
        note_use();
        return most_statements * statement_bytes + most_jacobians * jacobian_bytes;
    }

    // Each array keeps the same share of its idle pages.
    void keep_resident(std::size_t bytes) {
        std::size_t resident = resident_bytes(), used = used_bytes();
        if (resident <= std::max(bytes, used)) return;
        double share = double(std::max(bytes, used) - used) / double(resident - used);
        most_statements = statements() + std::size_t(share * double(most_statements - statements()));
        most_jacobians = jacobians() + std::size_t(share * double(most_jacobians - jacobians()));
        page_entries<codi::Config::ArgumentSize>(Paging::give_back, Insides<Tape>::statements(tape), most_statements);
        page_entries<Value, Identifier>(Paging::give_back, Insides<Tape>::jacobians(tape), most_jacobians);
        give_back_adjoints(identifiers() + most_statements - statements());
    }

private:
    Tape& tape;
    std::size_t most_statements = 0, most_jacobians = 0;

    std::size_t statements() const { return tape.getParameter(codi::TapeParameters::StatementSize); }
    std::size_t jacobians() const { return tape.getParameter(codi::TapeParameters::JacobianSize); }
    std::size_t identifiers() const { return tape.getParameter(codi::TapeParameters::LargestIdentifier) + 1; }
    std::size_t used_bytes() const { return statements() * statement_bytes + jacobians() * jacobian_bytes; }

    template <class Data>
    static std::size_t capacity_of(Data& data) {
        std::size_t entries = 0;
        auto add = [&](codi::ChunkBase* chunk) { entries += chunk->getSize(); };
        data.forEachChunk(add, false);
        return entries;
    }

    // Those from one entry up to another, but none that are in use.
    template <class... Entries, class Data>
    static void page_entries(Paging paging, Data& data, std::size_t from, std::size_t to = SIZE_MAX) {
        auto page_chunk = [&](codi::ChunkBase* any) {
            auto& chunk = static_cast<typename Data::Chunk&>(*any);
            std::size_t first = std::max(chunk.getUsedSize(), std::min(from, chunk.getSize()));
            std::size_t last = std::min(to, chunk.getSize());
            from -= std::min(from, first), to -= last;
            auto page_arrays = [&](auto*... arrays) {
                chunk.dataPointer(0, arrays...);
                (page(paging, arrays + first, arrays + last), ...);
            };
            if (first < last) page_arrays(static_cast<Entries*>(nullptr)...);
        };
        data.forEachChunk(page_chunk, false);
    }
};

}  // namespace ctr::detail
