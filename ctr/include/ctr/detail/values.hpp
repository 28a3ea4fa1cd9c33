// The walk through an argument, down to its numbers.
#pragma once

#include <array>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

namespace ctr::detail {

template <class T, template <class...> class Template>
inline constexpr bool is_a = false;
template <template <class...> class Template, class... T>
inline constexpr bool is_a<Template<T...>, Template> = true;

template <class T>
inline constexpr bool is_array = std::is_array_v<T>;
template <class T, std::size_t size>
inline constexpr bool is_array<std::array<T, size>> = true;

template <class T, class = void>
inline constexpr bool has_fields = false;
template <class T>
inline constexpr bool has_fields<T, std::void_t<decltype(std::declval<T&>().fields())>> = true;

template <class T>
inline constexpr bool holds_references = false;
template <class... T>
inline constexpr bool holds_references<std::tuple<T...>> = (std::is_reference_v<T> || ...);
template <class A, class B>
inline constexpr bool holds_references<std::pair<A, B>> = holds_references<std::tuple<A, B>>;

template <class T>
inline constexpr bool is_tie = false;
template <class... T>
inline constexpr bool is_tie<std::tuple<T&...>> = true;

// A visitor has `active(Real* first, size)`, `passive(number)` and `allocated(bytes)`.
template <class Real, class T, class Visitor>
void walk(T& value, Visitor& visitor) {
    [[maybe_unused]] auto walk_each = [&](auto&... each) { (detail::walk<Real>(each, visitor), ...); };
    if constexpr (std::is_const_v<T>) {
        detail::walk<Real>(const_cast<std::remove_const_t<T>&>(value), visitor);
    } else if constexpr (std::is_same_v<T, Real>) {
        visitor.active(&value, 1);
    } else if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
        visitor.passive(value);
    } else if constexpr (std::is_pointer_v<T>) {
        using Target = std::remove_pointer_t<T>;
        static_assert((std::is_const_v<Target> && !std::is_same_v<Target, const Real>) || std::is_function_v<Target>,
                      "ctr: a checkpoint cannot save what a pointer leads to; only point to constant, passive data");
    } else if constexpr (has_fields<T>) {
        static_assert(is_tie<decltype(value.fields())>, "ctr: fields() must return std::tie(...) of the members");
        std::apply(walk_each, value.fields());
    } else if constexpr (is_a<T, std::tuple> || is_a<T, std::pair>) {
        static_assert(!holds_references<T>, "ctr: a checkpoint cannot save what a tuple only refers to");
        std::apply(walk_each, value);
    } else if constexpr (std::is_same_v<T, std::vector<bool>>) {
        visitor.allocated((value.size() + 7) / 8);
        for (bool each : value) visitor.passive(each);
    } else if constexpr (is_array<T> || is_a<T, std::vector> || is_a<T, std::basic_string>) {
        using Element = std::remove_reference_t<decltype(*std::data(value))>;
        if constexpr (!is_array<T>) visitor.allocated(value.size() * sizeof(Element));
        if constexpr (std::is_same_v<Element, Real>)
            visitor.active(std::data(value), std::size(value));
        else
            for (auto& each : value) detail::walk<Real>(each, visitor);
    } else {
        static_assert(has_fields<T>, "ctr: give this type a member `auto fields() { return std::tie(...); }`");
    }
}

}  // namespace ctr::detail
