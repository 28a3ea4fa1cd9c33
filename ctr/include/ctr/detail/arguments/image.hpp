// The values of a state as plain bytes. A field that is as it was in the image before is shared with that one.
#pragma once

#include "../disk/store.hpp"
#include "invocation.hpp"

namespace ctr::detail {

class Image {
    struct Block {
        std::vector<char> bytes;
        Charge charge;

        std::string_view view() const { return {bytes.data(), bytes.size()}; }
    };

public:
    using Earlier = std::vector<std::weak_ptr<const Block>>;

    // Shorter fields stand together in the last block, each after a byte with its length.
    static constexpr Bytes shortest_shared = 255;
    static constexpr Bytes block_bytes = sizeof(Block) + sizeof(std::shared_ptr<Block>) + 2 * allocation_bytes;

    Image() = default;

    template <class Tape>
    Image(Invocation<Tape>& call, std::vector<char>& buffer, Earlier& earlier) {
        std::string together;
        call.write(buffer, [&](std::string_view field) {
            together += char(std::min(field.size(), shortest_shared));
            if (field.size() < shortest_shared) return void(together += field);
            auto same = blocks.size() < earlier.size() ? earlier[blocks.size()].lock() : nullptr;
            bool is_same = same && field == same->view();
            blocks.push_back(is_same ? same : block_of(field));
        });
        earlier.assign(blocks.begin(), blocks.end());
        blocks.push_back(block_of(together));
    }

    template <class Tape>
    void restore(Invocation<Tape>& call, std::vector<char>& buffer, Earlier& earlier) const {
        std::vector<char> gathered;
        const char *together = is_on_disk() ? records[0].read(gathered).data() : blocks.back()->bytes.data(),
                   *next = together;
        auto next_gathered = [&] {
            Bytes size;
            std::memcpy(&size, next, sizeof size);
            next += sizeof size + size;
            return size ? next - size : nullptr;
        };
        if (is_on_disk()) together = next_gathered();
        auto block = blocks.begin();
        std::size_t record = 0;
        call.read([&] {
            Bytes size = static_cast<unsigned char>(*together++);
            if (size < shortest_shared) return std::exchange(together, together + size);
            if (const auto& kept = *block++) return kept->bytes.data();
            const char* field = next_gathered();
            return field ? field : records[++record].read(buffer).data();
        });
        earlier.assign(blocks.begin(), blocks.end() - 1);
    }

    bool is_on_disk() const { return !records.empty(); }

    // Which of the blocks would go to the disk, and their bytes there. `is_constant(number, field, is_shared)` stay.
    template <class IsConstant>
    std::pair<std::vector<std::size_t>, Bytes> to_move(IsConstant is_constant) const {
        std::vector<std::size_t> numbers = {blocks.size() - 1};
        for (std::size_t each = 0; each + 1 < blocks.size(); ++each)
            if (!is_constant(each, blocks[each]->view(), blocks[each].use_count() > 1)) numbers.push_back(each);
        Bytes bytes = 0;
        for (std::size_t each : numbers) bytes += sizeof(Bytes) + blocks[each]->bytes.size();
        return {numbers, bytes};
    }

    // The first record gathers the blocks, each after its size. A long one has a record of its own, and the size 0.
    void move_to(DiskStore& disk, const std::vector<std::size_t>& numbers) {
        std::string gathered;
        auto is_long = [&](std::size_t each) { return each != numbers[0] && blocks[each]->bytes.size() > 64 * KiB; };
        for (std::size_t each : numbers) {
            Bytes size = is_long(each) ? 0 : blocks[each]->bytes.size();
            gathered.append(reinterpret_cast<const char*>(&size), sizeof size).append(blocks[each]->view(), 0, size);
        }
        records.push_back(disk.write(gathered));
        for (std::size_t each : numbers) {
            if (is_long(each)) records.push_back(disk.write(blocks[each]->view()));
            blocks[each].reset();
        }
    }

    // What dropping it would free.
    Bytes own_bytes() const {
        Bytes bytes = 0;
        for (const auto& block : blocks) bytes += block.use_count() == 1 ? block->charge.amount() : 0;
        return bytes;
    }

private:
    std::vector<std::shared_ptr<const Block>> blocks;  // Those on the disk are null.
    std::vector<DiskStore::Record> records;

    static std::shared_ptr<const Block> block_of(std::string_view bytes) {
        return std::make_shared<Block>(Block{{bytes.begin(), bytes.end()}, Charge(bytes.size() + block_bytes)});
    }
};

// Tells what images of the states that it is shown would take, without keeping them.
class Scales {
public:
    struct Weight {
        Bytes changing = Image::block_bytes, constant = 0;  // A field is constant if it has been the same each time.
    };

    template <class Tape>
    Weight weigh(Invocation<Tape>& call, std::vector<char>& buffer) {
        Weight weight;
        std::size_t place = 0;
        call.write(buffer, [&](std::string_view field) {
            if (field.size() < Image::shortest_shared) return void(weight.changing += field.size() + 1);
            std::size_t hash = std::hash<std::string_view>()(field);
            bool is_new = place == hashes.size();
            if (is_new) hashes.emplace_back(hash);
            if (hashes[place] != hash) hashes[place].reset();
            (hashes[place++] && !is_new ? weight.constant : weight.changing) += field.size() + 1 + Image::block_bytes;
        });
        ++weighings;
        return weight;
    }

    bool is_constant(std::size_t place, std::string_view field, bool is_shared) const {
        if (weighings < 2 || place >= hashes.size() || !hashes[place]) return false;
        return is_shared || hashes[place] == std::hash<std::string_view>()(field);
    }

private:
    std::vector<std::optional<std::size_t>> hashes;
    Count weighings = 0;
};

}  // namespace ctr::detail
