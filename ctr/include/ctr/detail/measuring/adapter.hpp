// What an adapter may offer beyond what it must.
#pragma once

#include "../arguments/values.hpp"

namespace ctr::detail {

template <class Tape>
using SetLastIdentifier = decltype(Tape::set_last_identifier(0));
template <class Tape>
using ExternalFunctions = decltype(Tape::external_functions());
template <class Tape>
using MakeResident = decltype(Tape::make_resident(0));
template <class Tape>
using SkipTo = decltype(Tape::skip_to(0));
template <class Tape>
using ResidentBytes = decltype(Tape::resident_bytes());

// `set_last_identifier`, `scan` and `has_adjoints`: a gradient then finds the numbers that bypass the arguments.
template <class Tape>
inline constexpr bool renumbers = offers<SetLastIdentifier, Tape>;

// `external_functions` and `allocated_bytes`: what those functions keep on the heap is then counted.
template <class Tape>
inline constexpr bool has_external_functions = offers<ExternalFunctions, Tape>;

// `reserve`, `resident_bytes` and `keep_resident`: snapshots can then have the pages that the tape no longer uses.
template <class Tape>
inline constexpr bool gives_pages_back = offers<ResidentBytes, Tape>;

// `make_resident`, beside those: a growing tape then gets many pages at a time.
template <class Tape>
inline constexpr bool fetches_pages = offers<MakeResident, Tape>;

// `write`, `append`, `skip_to` and `can_skip_identifiers`, beside `set_last_identifier`: tape can then lie on the disk.
template <class Tape>
inline constexpr bool writes_tape = offers<SkipTo, Tape>;

}  // namespace ctr::detail
