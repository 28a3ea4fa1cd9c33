// The inputs of a function that lies on a CoDiPack tape. CoDiPack's own helpers do not list theirs.
#pragma once

#include <codi.hpp>

#include "pages.hpp"

namespace ctr::detail {

template <class Real>
class Inputs {
    using Tape = typename Real::Tape;
    using Value = typename Tape::Real;
    using Identifier = typename Tape::Identifier;
    using Function = codi::ExternalFunction<Tape>;

public:
    using Entry = codi::LowLevelFunctionEntry<Tape, Value, Identifier>;

    // It may show the outputs too.
    template <class Read>
    static void for_each(const Entry& entry, codi::ByteDataView data, Read read) {
        using Kind = codi::LowLevelFunctionEntryCallKind;
        bool is_listed = entry.template has<Kind::IterateInputs>();
        if (&entry == Insides<Tape>::external_function_entry()) {
            const Function& function = *codi::ByteDataView(data).read<Function>(1);
            if (const auto* helper = External::as_helper(function)) {
                for (Identifier input : helper->inputIndices) read(input);
                return;
            }
            is_listed = External::lists_inputs(function);
        }
        if (is_listed) {
            auto each = [](Identifier* input, void* reader) { (*static_cast<Read*>(reader))(*input); };
            return entry.template call<Kind::IterateInputs>(&Real::getTape(), data, +each, static_cast<void*>(&read));
        }
        // Any other function, such as the linear solver, shows them by the adjoints that it touches.
        Value zero = 0;
        codi::AdjointVectorAccess<Value, Identifier, Zeros<Read>> zeros({&read, &zero});
        codi::VectorAccessInterface<Value, Identifier>* access = &zeros;
        bool was_active = Real::getTape().isActive();
        Real::getTape().setPassive();
        entry.template call<Kind::Reverse>(&Real::getTape(), data, access);
        if (was_active) Real::getTape().setActive();
    }

private:
    struct Helper : codi::ExternalFunctionHelper<Real> {
        using Data = std::remove_pointer_t<decltype(Helper::data)>;
    };

    struct External : Function {
        static bool lists_inputs(const Function& function) { return function.*&External::funcIterIn; }

        static const typename Helper::Data* as_helper(const Function& function) {
            auto reverse = reinterpret_cast<typename Function::CallFunction>(function.*&External::funcReverse);
            if (reverse != Helper::Data::evalRevFuncStatic) return nullptr;
            return static_cast<const typename Helper::Data*>(function.*&External::data);
        }
    };

    template <class Read>
    struct Zeros {
        using value_type = Value;
        Read* read;
        Value* zero;

        Value& operator[](std::size_t identifier) const { return (*read)(Identifier(identifier)), *zero = 0; }
    };
};

}  // namespace ctr::detail
