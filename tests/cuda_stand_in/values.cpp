// Run each CUDA operator for its allocations, and then the CPU's operator on the same memory for its values.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/record_function.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include <set>

extern "C" int stand_in_mute(int);

namespace {

using at::Tensor, c10::DispatchKey, c10::IValue, torch::jit::Stack;

// They reach a kernel without having an entry for CUDA, or have parts that the CPU lacks.
const std::set<std::string> kAlso{"copy_", "convolution", "convolution_backward"};
// They compute nothing.
const std::set<std::string> kLeft{"resize_",   "set_",          "empty", "empty_strided",        "record_stream",
                                  "is_set_to", "_assert_async", "_efficientzerotensor", "_fused_sdp_choice",
                                  "_use_cudnn_ctc_loss", "_use_miopen_ctc_loss"};
// Other operators size their results by these.
const std::set<std::string> kNeverMuted{"nonzero", "_local_scalar_dense"};

Tensor on_host(const Tensor& tensor) {
  if (!tensor.defined() || !tensor.is_cuda()) return tensor;
  if (!tensor.numel()) return at::empty(tensor.sizes(), tensor.dtype());
  auto same = at::from_blob(const_cast<void*>(tensor.const_data_ptr()), tensor.sizes(), tensor.strides(), tensor.dtype());
  same._set_conj(tensor.is_conj()), same._set_neg(tensor.is_neg());
  return same;
}

// CUDA's kernels compute in single precision, and mix it with half precision where the CPU's refuse to.
IValue on_host(const IValue& value, bool widens) {
  if (value.isDevice()) return at::Device(at::kCPU);
  if (value.isGenerator()) return {};
  if (value.isList()) {
    auto list = value.toList().copy();
    for (size_t i = 0; i < list.size(); i++) list[i] = on_host(list.get(i), widens);
    return list;
  }
  if (!value.isTensor() || !value.toTensor().defined()) return value;
  auto tensor = on_host(value.toTensor());
  return widens && tensor.is_floating_point() && tensor.itemsize() == 2 ? tensor.to(at::kFloat) : tensor;
}

// A result whose size depends on values is made anew.
IValue filled(const IValue& result, const IValue& values) {
  if (result.isTensorList()) {
    auto list = result.toList();
    for (size_t i = 0; i < list.size(); i++) list[i] = filled(list.get(i), values.toList().get(i));
    return list;
  }
  if (!result.isTensor()) return values;
  if (!result.toTensor().defined() || !values.isTensor() || !values.toTensor().numel()) return result;
  Tensor to = result.toTensor(), from = values.toTensor();
  if (to.numel() != from.numel()) to = at::empty(from.sizes(), to.options());
  on_host(to).copy_(from.reshape(to.sizes()));
  return to;
}

// The CPU draws from a seed that the state of the device's generator gives.
uint64_t seed_for(const Stack& arguments) {
  auto generator = at::globalContext().defaultGenerator(at::Device(at::kCUDA, 0));
  for (auto& argument : arguments)
    if (argument.isGenerator()) generator = argument.toGenerator();
  return 2654435761 * generator.current_seed() + generator.get_offset();
}

struct Kernel : c10::OperatorKernel {
  c10::SafeKernelFunction real;
  std::string name;

  Kernel(const c10::OperatorHandle& op, std::string name)
      : real(op.getComputedKernelForDispatchKey(DispatchKey::CUDA)), name(name) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
    if (stand_in_mute(0) && !kNeverMuted.contains(name)) return real.callBoxed(op, keys, stack);
    Stack host(stack->end() - op.schema().arguments().size(), stack->end());
    bool draws = op.hasTag(at::Tag::nondeterministic_seeded);
    auto seed = draws ? seed_for(host) : 0;
    {
      stand_in_mute(1);
      auto unmute = c10::make_scope_exit([] { stand_in_mute(-1); });
      real.callBoxed(op, keys, stack);
    }

    auto hidden = c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset | c10::python_ks;
    c10::impl::ForceDispatchKeyGuard plainly(c10::DispatchKeySet(DispatchKey::BackendSelect), hidden);
    at::DisableRecordFunctionGuard unprofiled;
    bool widens = !op.schema().is_mutable() && name != "native_batch_norm";
    for (auto& argument : host) argument = on_host(argument, widens);
    if (name == "histc") host[0] = host[0].toTensor().to(at::kFloat);
    if (widens && name.ends_with("_softmax")) host[2] = false;
    if (widens && name.ends_with("_softmax_backward_data")) host[3] = host[0].toTensor().scalar_type();
    auto generator = at::detail::getDefaultCPUGenerator();
    auto state = draws ? generator.get_state() : Tensor();
    if (draws) generator.set_current_seed(seed);
    op.callBoxed(&host);
    if (draws) generator.set_state(state);
    for (size_t i = 0; i < host.size(); i++) {
      auto& result = stack->end()[i - host.size()];
      if (!op.schema().returns()[i].alias_info()) result = filled(result, host[i]);
    }
  }
};

}  // namespace

extern "C" void stand_in_install() {
  auto& library = *new torch::Library(torch::Library::IMPL, "aten", DispatchKey::CUDA, __FILE__, __LINE__);
  for (auto& full_name : c10::Dispatcher::singleton().getAllOpNames()) {
    auto op = c10::Dispatcher::singleton().findSchema(full_name);
    if (!op || full_name.getNamespace() != "aten") continue;
    auto name = full_name.name.substr(6);
    bool computes = op->hasKernelForDispatchKey(DispatchKey::CUDA) || (kAlso.contains(name) && full_name.overload_name.empty());
    for (auto& result : op->schema().returns()) computes &= !result.alias_info() || result.alias_info()->isWrite();
    computes &= !(name.starts_with("_ctc_loss") && full_name.overload_name == "Tensor");  // It reads its lengths.
    if (computes && !kLeft.contains(name))
      library.impl(toString(full_name).c_str(), torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Kernel>(*op, name)));
  }
}
