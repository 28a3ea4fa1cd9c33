// From a scheme's plain lists, `joint` and `stretches`, to parts. The ids say where each call stands.
#pragma once

#include <map>
#include <set>

#include "json.hpp"
#include "parts.hpp"

namespace ctr::detail {

// The last link of an id's path.
struct Link {
    std::string_view name;
    Count first, copies;

    static Link of(std::string_view id) {
        std::string_view link = id.substr(id.rfind('/') + 1);
        std::size_t at = link.find('@');
        std::string_view places = at == link.npos ? "" : link.substr(at + 1);
        std::size_t dash = places.find('-');
        Count first = whole_number(places.substr(0, dash));
        Count last = dash == places.npos ? first : whole_number(places.substr(dash + 1));
        if (at == 0 || first < 0 || last < first || last >= most_repeats * most_repeats)
            throw error_at(id, "no profile has such an id, so the scheme is for another tree");
        return {link.substr(0, at), first, last - first + 1};
    }
};

// It keeps views of the ids that it is given.
class Lists {
public:
    void add_joint(std::string_view id) { calls[find(id)].is_joint = true; }

    void put_joint_on_disk(std::string_view id) {
        Named& call = calls[find(id)];
        if (!(call.is_on_disk = call.is_joint)) throw error_at(id, "it is on the disk, but it is not joint");
    }

    void put_tape_on_disk(std::string_view id, Count segment) {
        std::size_t call = id == root_id ? 0 : find(id);
        calls[call].tape_on_disk.insert(segment);
    }

    // One on the disk is given again, after all others.
    void add_stretch(std::string_view first_id, std::string_view last_id, bool is_on_disk) {
        std::size_t first = find(first_id), last = find(last_id);
        Count begin = calls[first].link.first, end = calls[last].link.first + calls[last].link.copies;
        if (calls[first].caller != calls[last].caller || end - begin < 2)
            throw error_at(first_id, "its stretch ends at " + in_quotes(last_id) + ", which is no later sibling");
        if (is_on_disk && !calls[first].stretch_ends.count(end))
            throw error_at(first_id, "its stretch is on the disk, but not among the stretches");
        calls[first].stretch_ends[end] = is_on_disk;
    }

    // The root's part.
    const Part* add_to(Parts& parts) {
        const Part* any = parts.call("", "", nullptr, true);
        for (auto call = calls.rbegin(); call != calls.rend(); ++call) {
            const Part* inside = call->callees.empty() ? nullptr : callees_of(*call, parts, any);
            call->part =
                parts.call(std::string(call->id), std::string(call->link.name), inside, true, call->tape_on_disk);
            if (call->is_joint) call->part = parts.checkpoint(call->part, call->is_on_disk);
        }
        return calls.front().part;
    }

private:
    struct Named {
        std::string_view id;
        Link link;
        std::size_t caller;
        bool is_joint = false, is_on_disk = false;
        std::map<Count, bool> stretch_ends = {};  // Of those that begin here, with whether each is on the disk.
        std::set<Count> tape_on_disk = {};
        std::map<Count, std::size_t> callees = {};
        const Part* part = nullptr;
    };
    std::vector<Named> calls = {{root_id, {root_id, 0, 1}, 0}};  // Each comes after its caller.

    std::size_t find(std::string_view id) {
        if (id == root_id) throw error_at(id, "the root is always split");
        for (std::size_t call = 0, end = id.find('/');; end = id.find('/', end + 1)) {
            std::string_view path = id.substr(0, end);
            Link link = Link::of(path);
            auto [entry, is_new] = calls[call].callees.try_emplace(link.first, calls.size());
            std::size_t caller = std::exchange(call, entry->second);
            if (is_new) calls.push_back({path, link, caller});
            if (calls[call].id != path)
                throw error_at(path, "the scheme has " + in_quotes(calls[call].id) + " there too");
            if (end == id.npos) return call;
        }
    }

    const Part* callees_of(const Named& caller, Parts& parts, const Part* any) {
        std::vector<const Part*> items;
        std::map<Count, Count> first_item, items_up_to;  // By a call's place.
        Count place = 0;
        for (auto [first, number] : caller.callees) {
            const Named& call = calls[number];
            if (first < place) throw error_at(call.id, "the scheme has another call there too");
            if (first > place) items.push_back(parts.add(Part::repeat, {any}, first - place));
            first_item[first] = Count(items.size());
            items.push_back(parts.add(Part::repeat, {call.part}, call.link.copies));
            items_up_to[place = first + call.link.copies] = Count(items.size());
        }
        std::vector<Checkpoint> stretches;
        for (auto [first, number] : caller.callees)
            for (auto [end, is_on_disk] : calls[number].stretch_ends)
                stretches.emplace_back(first_item[first], items_up_to[end], is_on_disk);
        try {
            return parts.nested(items, std::move(stretches));
        } catch (const Error& error) {
            throw error_at(caller.id, error.what());
        }
    }
};

}  // namespace ctr::detail
