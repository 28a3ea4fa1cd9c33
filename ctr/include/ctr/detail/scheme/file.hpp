// Reading a scheme file, or what `ctr solve --json` printed.
#pragma once

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <initializer_list>
#include <memory>

#include "json.hpp"
#include "lists.hpp"
#include "parts.hpp"

namespace ctr::detail {

class Scheme {
public:
    const Part* root;
    Bytes bound = no_bound, disk_bound = no_bound;
    std::uint64_t digest;  // Of the file.

    explicit Scheme(const std::string& path) {
        try {
            std::string content = content_of(path);
            digest = std::hash<std::string>()(content);
            root = read(JsonReader::read(content));
        } catch (const Error& error) {
            throw Error(path + ": " + error.what());
        }
    }

    bool uses_disk() const { return parts.use_disk; }

private:
    Parts parts;
    std::vector<const Part*> table;
    bool goes_by_place = false;

    static std::string content_of(const std::string& path) {
        std::unique_ptr<std::FILE, void (*)(std::FILE*)> file(std::fopen(path.c_str(), "rb"),
                                                              [](std::FILE* open) { std::fclose(open); });
        std::string content;
        for (char block[4096]; file && !std::feof(file.get()) && !std::ferror(file.get());)
            content.append(block, std::fread(block, 1, sizeof block, file.get()));
        if (!file || std::ferror(file.get())) throw Error(std::strerror(errno));
        return content;
    }

    static Error wrong(std::string_view field, const std::string& expected) {
        return Error("field " + in_quotes(field) + ": it must be " + expected);
    }

    static Error stores_result(std::string_view id) {
        return error_at(id, "the scheme stores its result, which cannot be obeyed; solve without --result-checkpoints");
    }

    static void check_fields(const Json& object, std::initializer_list<std::string_view> known) {
        for (const Json& field : object.items)
            if (std::find(known.begin(), known.end(), field.key) == known.end())
                throw Error("unknown field " + in_quotes(field.key));
    }

    static const std::vector<Json>& list(const Json& object, std::string_view name) {
        static const std::vector<Json> none;
        const Json* field = object.find(name);
        if (field && field->kind != Json::list) throw wrong(name, "a list");
        return field ? field->items : none;
    }

    static bool flag(const Json& entry, std::string_view name) {
        const Json* field = entry.find(name);
        if (field && field->text != "true" && field->text != "false") throw wrong(name, "true or false");
        return field && field->text == "true";
    }

    static Count count(const Json& entry, std::string_view name) {
        const Json* field = entry.find(name);
        Count number = field ? whole_number(field->text) : 0;
        if (number < 1 || number > most_repeats) throw wrong(name, "a whole number from 1 to 1,000,000,000");
        return number;
    }

    static std::set<Count> numbers_in(const Json& entry, std::string_view name) {
        std::set<Count> numbers;
        for (const Json& item : list(entry, name)) numbers.insert(whole_number(item.text));
        if (numbers.count(-1)) throw wrong(name, "a list of whole numbers");
        return numbers;
    }

    static Bytes bytes(const Json& document, std::string_view name) {
        const Json* field = document.find(name);
        if (!field || field->text == "null") return no_bound;
        char* end = nullptr;
        double number = std::strtod(field->text.c_str(), &end);
        if (end == field->text.c_str() || !(number >= 0)) throw wrong(name, "a number of bytes");
        return Bytes(std::min(number, double(no_bound / 2)));
    }

    const Part* read(const Json& document) {
        const Json *format = document.find("format"), *status = document.find("status");
        const std::set<std::string_view> formats = {"ctr-scheme/1", "ctr-scheme/2", "ctr-scheme/3"};
        if (format && !formats.count(format->text))
            throw Error("its format is " + in_quotes(format->text) + ", and not ctr-scheme/1, /2 or /3");
        if (status && status->text != "optimal" && status->text != "feasible")
            throw Error("a solution that is " + in_quotes(status->text) + " holds no scheme");
        if (!document.find("joint") && !document.find("stretches") && !document.find("parts"))
            throw Error("it is no scheme, as it has none of the fields joint, stretches and parts");
        if (!status)
            check_fields(document, {"format", "description", "bound_bytes", "disk_bound_bytes", "joint", "results",
                                    "stretches", "disk", "parts"});
        // A solution's bound is in its tree's unit, which for a profile is bytes. It may have a fraction.
        bound = bytes(document, status ? "bound" : "bound_bytes");
        disk_bound = bytes(document, status ? "disk_bound" : "disk_bound_bytes");
        if (const auto& results = list(document, "results"); !results.empty()) throw stores_result(results[0].text);
        return list(document, "parts").empty() ? read_lists(document) : read_table(document);
    }

    static void read_checkpoints(const Json& object, bool are_on_disk, Lists& lists) {
        for (const Json& id : list(object, "joint")) {
            if (id.kind != Json::string) throw wrong("joint", "a list of ids");
            are_on_disk ? lists.put_joint_on_disk(id.text) : lists.add_joint(id.text);
        }
        for (const Json& ends : list(object, "stretches")) {
            if (ends.items.size() != 2) throw wrong("stretches", "a list of [first, last]");
            lists.add_stretch(ends.items[0].text, ends.items[1].text, are_on_disk);
        }
    }

    const Part* read_lists(const Json& document) {
        Lists lists;
        read_checkpoints(document, false, lists);
        if (const Json* disk = document.find("disk")) {
            if (disk->kind != Json::object) throw wrong("disk", "an object with the lists joint, stretches and tape");
            check_fields(*disk, {"joint", "stretches", "tape"});
            read_checkpoints(*disk, true, lists);
            for (const Json& pair : list(*disk, "tape")) {
                Count segment = pair.items.size() == 2 ? whole_number(pair.items[1].text) : -1;
                if (segment < 0) throw wrong("tape", "a list of [id, segment]");
                lists.put_tape_on_disk(pair.items[0].text, segment);
            }
        }
        return lists.add_to(parts);
    }

    const Part* read_table(const Json& document) {
        if (!list(document, "stretches").empty()) throw wrong("stretches", "empty, as the scheme has 'parts'");
        std::set<std::string_view> joint, listed;
        for (const Json& entry : list(document, "parts")) {
            try {
                table.push_back(read_part(entry));
            } catch (const Error& error) {
                throw Error("part " + std::to_string(table.size()) + ": " + error.what());
            }
            if (flag(entry, "joint")) joint.insert(table.back()->first_call->id);
        }
        for (const Json& id : list(document, "joint")) listed.insert(id.text);
        if (!listed.empty() && !goes_by_place && listed != joint)
            throw Error("field 'joint': it disagrees with 'parts'");
        const Part& last = *table.back();
        if (last.kind != Part::call || (!last.id.empty() && last.id != root_id))
            throw Error("the last part must be the root's call, split");
        return table.back();
    }

    const Part* earlier(const Json* place, std::string_view name) const {
        Count number = place ? whole_number(place->text) : -1;
        if (number < 0 || number >= Count(table.size())) throw wrong(name, "the place of an earlier part");
        return table[std::size_t(number)];
    }

    const Part* read_part(const Json& entry) {
        auto part = [&](std::string_view name) { return earlier(entry.find(name), name); };
        if (const Json* id = entry.find("call")) {
            check_fields(entry, {"call", "inside", "joint", "result", "disk", "tape_on_disk"});
            if (flag(entry, "result")) throw stores_result(id->text);
            const Part *inside = entry.find("inside") ? part("inside") : nullptr, *call;
            if (id->kind == Json::word && id->text == "null") {
                goes_by_place = true;
                call = parts.call("", "", inside, !inside, numbers_in(entry, "tape_on_disk"));
            } else {
                std::string name(id->text == root_id ? root_id : Link::of(id->text).name);
                call = parts.call(id->text, name, inside, false, numbers_in(entry, "tape_on_disk"));
            }
            if (flag(entry, "disk") && !flag(entry, "joint")) throw wrong("disk", "left out, as the call is not joint");
            return flag(entry, "joint") ? parts.checkpoint(call, flag(entry, "disk")) : call;
        }
        if (entry.find("stretch")) {
            check_fields(entry, {"stretch", "disk"});
            return parts.checkpoint(part("stretch"), flag(entry, "disk"));
        }
        if (entry.find("repeat")) {
            check_fields(entry, {"repeat", "times"});
            return parts.add(Part::repeat, {part("repeat")}, count(entry, "times"));
        }
        if (entry.find("binomial")) {
            check_fields(entry, {"binomial", "times", "snapshots"});
            return parts.add(Part::binomial, {part("binomial")}, count(entry, "times"), count(entry, "snapshots"));
        }
        if (entry.find("restarts")) {
            check_fields(entry, {"restarts", "times", "after"});
            return parts.add(Part::restarts, {part("after"), part("restarts")}, count(entry, "times"));
        }
        if (entry.find("palette")) return read_palette(entry);
        check_fields(entry, {"series"});
        std::vector<const Part*> inner;
        for (const Json& place : list(entry, "series")) inner.push_back(earlier(&place, "series"));
        if (inner.empty()) throw wrong("series", "a list of at least one part's place");
        return parts.add(Part::series, std::move(inner));
    }

    const Part* read_palette(const Json& entry) {
        check_fields(entry, {"palette", "way", "checkpoints", "on_disk"});
        goes_by_place = true;
        const auto &palette = list(entry, "palette"), &numbers = list(entry, "checkpoints");
        std::vector<const Part*> items;
        for (const Json& choice : list(entry, "way")) {
            auto place = std::size_t(whole_number(choice.text));
            if (place >= palette.size()) throw wrong("way", "a list of places in the palette");
            items.push_back(earlier(&palette[place], "palette"));
        }
        if (items.empty()) throw wrong("way", "a list of places in the palette");
        std::vector<Checkpoint> checkpoints;
        std::set<Count> on_disk = numbers_in(entry, "on_disk");
        for (std::size_t each = 0; each < numbers.size(); each += 2) {
            Count first = whole_number(numbers[each].text);
            Count length = each + 1 < numbers.size() ? whole_number(numbers[each + 1].text) : 0;
            if (first < 0 || length < 1 || length > Count(items.size()) - first)
                throw wrong("checkpoints", "a list of first items and numbers of items that lie within 'way'");
            checkpoints.emplace_back(first, first + length, on_disk.erase(Count(each / 2)));
        }
        if (!on_disk.empty()) throw wrong("on_disk", "a list of the numbers of checkpoints, counted from 0");
        return parts.nested(items, std::move(checkpoints));
    }
};

}  // namespace ctr::detail
