// A profile, and its file.
#pragma once

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>

#include "../disk/prices.hpp"
#include "../scheme/json.hpp"

namespace ctr::detail {

// The bytes of one thing, over all the steps that were merged. The tree gets the most.
struct Size {
    std::size_t least = 0, most = 0;

    Size(std::size_t bytes = 0) : least(bytes), most(bytes) {}

    void add(std::size_t bytes) { least += bytes, most += bytes; }

    std::size_t spread_with(const Size& other) const {
        return std::max(most, other.most) - std::min(least, other.least);
    }

    void merge(const Size& other) {
        least = std::min(least, other.least);
        most = std::max(most, other.most);
    }
};

struct Segment {
    Size tape;
    Time time = {};
    Count cost = 0;
    Bytes fixed = 0;  // The part of the tape that stands for the header's own records, and lasts to the end.
};

struct Node {
    std::string name;
    bool is_loop = false;
    Size checkpoint = {};  // For a step, the snapshot before it.
    Count repeat = 1;
    std::vector<Segment> segments = {};
    std::vector<Node> callees = {};

    void add_step(Node step, double tolerance) {
        if (!callees.empty() && callees.back().repeat < most_repeats && callees.back().is_like(step, tolerance)) {
            callees.back().merge(step);
            ++callees.back().repeat;
        } else {
            segments.emplace_back();
            callees.push_back(std::move(step));
        }
    }

    // Of all that it calls before one of its segments.
    Bytes fixed_before(const Segment& segment) const {
        Bytes sum = 0;
        for (auto each = callees.begin(); !is_loop && each != callees.begin() + (&segment - segments.data()); ++each)
            sum += each->segments[0].fixed + each->fixed_before(each->segments.back());
        return sum;
    }

    // Of one run.
    Count cost() const {
        Count sum = 0;
        for (const Segment& segment : segments) sum += segment.cost;
        for (const Node& callee : callees) sum += callee.repeat * callee.cost();
        return sum;
    }

    // Of the outermost loops.
    Count steps() const {
        Count sum = 0;
        for (const Node& callee : callees) sum += is_loop ? callee.repeat : callee.steps();
        return sum;
    }

    bool has_marks_in_steps() const {
        auto has = [&](const Node& callee) { return is_loop ? !callee.callees.empty() : callee.has_marks_in_steps(); };
        return std::any_of(callees.begin(), callees.end(), has);
    }

    Bytes largest_checkpoint(bool of_steps) const {
        Bytes most = 0;
        for (const Node& callee : callees)
            most =
                std::max({most, is_loop == of_steps ? callee.checkpoint.most : 0, callee.largest_checkpoint(of_steps)});
        return most;
    }

private:
    // The least that it leaves on the stack if it is split.
    std::size_t least_kept() const {
        std::size_t bytes = 0;
        for (const Segment& segment : segments) bytes += segment.tape.least;
        for (const Node& callee : callees) bytes += std::min(callee.least_kept(), callee.checkpoint.least);
        return bytes;
    }

    // Segments only ever lie on the stack together, so a short one may differ by more than its own share.
    bool is_like(const Node& other, double tolerance) const {
        auto like = [&](const Node& a, const Node& b) { return a.repeat == b.repeat && a.is_like(b, tolerance); };
        if (name != other.name || is_loop != other.is_loop ||
            !std::equal(callees.begin(), callees.end(), other.callees.begin(), other.callees.end(), like))
            return false;
        std::size_t of_tape = 0;
        for (std::size_t each = 0; each < segments.size(); ++each)
            of_tape += segments[each].tape.spread_with(other.segments[each].tape);
        return double(checkpoint.spread_with(other.checkpoint)) <= tolerance * double(checkpoint.least) &&
               (!of_tape || double(of_tape) <= tolerance * double(least_kept()));
    }

    void merge(const Node& other) {
        checkpoint.merge(other.checkpoint);
        for (std::size_t each = 0; each < segments.size(); ++each) segments[each].tape.merge(other.segments[each].tape);
        for (std::size_t each = 0; each < callees.size(); ++each) callees[each].merge(other.callees[each]);
    }
};

struct Prices {
    Count copy;  // In picoseconds for each byte.
    Count adjoint_cost;
    std::optional<DiskPrices> disk;
    Bytes disk_bound;
};

// It opens its file at once, so that a bad path shows before a long profile. An older tree stays until the end.
class TreeFile {
public:
    explicit TreeFile(const std::string& target) : path(target), temporary(target + ".partial") {
        std::string name = path.substr(path.find_last_of("/\\") + 1);
        if (std::size_t dot = name.rfind('.'); dot != name.npos && name.substr(dot) != ".json")
            throw Error(path + ": a profile is JSON, so its name must end in .json");
        if (!(file = std::fopen(temporary.c_str(), "wb"))) throw error();
    }

    TreeFile(const TreeFile&) = delete;

    ~TreeFile() {
        if (file) std::fclose(file);
        std::remove(temporary.c_str());
    }

    void write(const Node& root, const Prices& prices) {
        has_disk = prices.disk.has_value();
        put(R"({"format": "ctr-tree/3", "units": {"memory": "B", "cost": "ns"}, "adjoint_cost": )");
        put(std::to_string(prices.adjoint_cost) + ",\n\"storage\": {\"copy\": " + in_nanoseconds(prices.copy));
        if (has_disk) {
            put(", \"disk\": {\"write\": " + in_nanoseconds(prices.disk->write));
            put(", \"read\": " + in_nanoseconds(prices.disk->read));
            put(", \"latency\": " + std::to_string(prices.disk->latency));
            put(prices.disk_bound < no_bound ? ", \"bound\": " + std::to_string(prices.disk_bound) + "}" : "}");
        }
        put("}, \"calls\": [\n{\"id\": " + json_string(root_id) + segments_of(root) + "}");
        write_callees(root, "");
        put("\n]}\n");
        if (std::fclose(std::exchange(file, nullptr)) || std::rename(temporary.c_str(), path.c_str())) throw error();
    }

private:
    std::string path, temporary;
    std::FILE* file = nullptr;
    bool has_disk = false;
    Bytes fixed = 0;  // Of the calls that have been written.

    Error error() const { return Error(path + ": " + std::strerror(errno)); }

    void put(const std::string& text) {
        if (std::fputs(text.c_str(), file) < 0) throw error();
    }

    static std::string in_nanoseconds(Count picoseconds) {
        return std::to_string(picoseconds / 1000) + "." + std::to_string(1000 + picoseconds % 1000).substr(1);
    }

    // A scheme may move any tape to the disk, but the header's own records cannot go there. Beside a disk they are
    // therefore written as an overhead of all segments that may be reversed while those exist.
    std::string segments_of(const Node& call) {
        std::string tape, cost, overhead;
        if (has_disk) fixed += call.segments[0].fixed;
        for (const Segment& segment : call.segments) {
            const char* comma = tape.empty() ? "" : ", ";
            tape += comma + std::to_string(segment.tape.most - (has_disk ? segment.fixed : 0));
            cost += comma + std::to_string(segment.cost);
            overhead += comma + std::to_string(fixed + (has_disk ? call.fixed_before(segment) : 0));
        }
        return ", \"tape\": [" + tape + "], \"cost\": [" + cost + (has_disk ? "], \"overhead\": [" + overhead : "") +
               "]";
    }

    void write_callees(const Node& caller, const std::string& caller_id) {
        Count place = 0;
        for (const Node& call : caller.callees) {
            std::string id = id_within(caller_id, call.name, place, call.repeat);
            put(",\n{\"id\": " + json_string(id));
            put(", \"parent\": " + json_string(caller_id.empty() ? root_id : caller_id));
            put(", \"name\": " + json_string(caller.is_loop ? caller.name + " " + call.name : call.name));
            put(segments_of(call) + ", \"checkpoint\": " + std::to_string(call.checkpoint.most));
            if (caller.is_loop) put(", \"state\": " + std::to_string(call.checkpoint.most));
            put(call.repeat > 1 ? ", \"repeat\": " + std::to_string(call.repeat) + "}" : "}");
            write_callees(call, id);
            place += call.repeat;
        }
    }
};

}  // namespace ctr::detail
