// The functions of NVIDIA's libraries whose answers matter. The device has the properties of an H100.
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <sys/mman.h>

#include <chrono>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

namespace {

struct Memory {
  std::mutex lock;
  std::map<const char*, size_t> blocks;
  size_t used = 0;

  void* take(size_t size) {
    std::lock_guard guard(lock);
    void* block = mmap(nullptr, size + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    used += blocks[static_cast<char*>(block)] = size;
    return block;
  }

  void give_back(void* address) {
    std::lock_guard guard(lock);
    if (auto block = blocks.extract(static_cast<char*>(address))) {
      munmap(address, block.mapped() + 1);
      used -= block.mapped();
    }
  }

  bool has(const void* address) {
    std::lock_guard guard(lock);
    auto after = blocks.upper_bound(static_cast<const char*>(address));
    return after != blocks.begin() && address < std::prev(after)->first + std::prev(after)->second;
  }
};

// They are never destroyed, since PyTorch frees memory as the process ends.
Memory &device = *new Memory, &pinned = *new Memory;
constexpr size_t kTotal = 80ull << 30;
thread_local int muted;

template <class T, class V>
cudaError_t give(T* place, V value) {
  *place = (T)value;
  return cudaSuccess;
}

cudaError_t handle(void* place) { return give(static_cast<void**>(place), aligned_alloc(64, 64)); }

}  // namespace

extern "C" {

// While an operator runs only for its allocations, it must not move the garbage of its idle kernels.
int stand_in_mute(int change) { return muted += change; }

cudaError_t cudaMalloc(void** block, size_t size) {
  return device.used + size > kTotal ? cudaErrorMemoryAllocation : give(block, device.take(size));
}
cudaError_t cudaHostAlloc(void** block, size_t size, unsigned) { return give(block, pinned.take(size)); }
cudaError_t cudaFree(void* block) { return device.give_back(block), cudaSuccess; }
cudaError_t cudaFreeHost(void* block) { return pinned.give_back(block), cudaSuccess; }
cudaError_t cudaMemGetInfo(size_t* free, size_t* total) { return *total = kTotal, give(free, kTotal - device.used); }
cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  auto on_host = pinned.has(address) ? cudaMemoryTypeHost : cudaMemoryTypeUnregistered;
  return give(attributes, cudaPointerAttributes{device.has(address) ? cudaMemoryTypeDevice : on_host});
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t size, cudaMemcpyKind) {
  if (!muted) memmove(to, from, size);
  if (muted && size <= sizeof(int64_t) && !device.has(to)) memset(to, 0, size);  // A count that a kernel would give.
  return cudaSuccess;
}
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, cudaMemcpyKind kind, cudaStream_t) {
  return cudaMemcpy(to, from, size, kind);
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* p, int) {
  *p = {.name = "Stand-in", .totalGlobalMem = kTotal, .sharedMemPerBlock = 48 << 10};
  p->major = 9, p->multiProcessorCount = 132, p->warpSize = 32, p->l2CacheSize = 50 << 20;
  p->maxThreadsPerMultiProcessor = 2048, p->maxBlocksPerMultiProcessor = 32;
  p->maxThreadsPerBlock = p->maxThreadsDim[0] = p->maxThreadsDim[1] = 1024, p->maxThreadsDim[2] = 64;
  p->maxGridSize[0] = INT32_MAX, p->maxGridSize[1] = p->maxGridSize[2] = UINT16_MAX;
  p->regsPerBlock = p->regsPerMultiprocessor = 64 << 10;
  p->sharedMemPerBlockOptin = 227 << 10, p->sharedMemPerMultiprocessor = 228 << 10;
  return cudaSuccess;
}
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  cudaDeviceProp p;
  cudaGetDeviceProperties(&p, 0);
  const std::map<cudaDeviceAttr, int> known{
      {cudaDevAttrComputeCapabilityMajor, p.major},
      {cudaDevAttrComputeCapabilityMinor, p.minor},
      {cudaDevAttrMultiProcessorCount, p.multiProcessorCount},
      {cudaDevAttrMaxGridDimX, p.maxGridSize[0]},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, p.sharedMemPerBlockOptin},
      {cudaDevAttrMaxSharedMemoryPerMultiprocessor, p.sharedMemPerMultiprocessor},
  };
  return give(value, known.contains(attribute) ? known.at(attribute) : 1);
}
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  return give(attributes, cudaFuncAttributes{.maxThreadsPerBlock = 1024, .ptxVersion = 90, .binaryVersion = 90});
}
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* count, const void*, int, size_t, unsigned) {
  return give(count, 2);
}
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* count, const void*, int, size_t) { return give(count, 2); }
cudaError_t cudaGetDeviceCount(int* count) { return give(count, 1); }
cudaError_t cudaGetDevice(int* number) { return give(number, 0); }
cudaError_t cudaDriverGetVersion(int* version) { return give(version, CUDART_VERSION); }
cudaError_t cudaRuntimeGetVersion(int* version) { return give(version, CUDART_VERSION); }
const char* cudaGetErrorString(cudaError_t) { return "an error of the stand-in"; }
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, unsigned long long,
                                             cudaDriverEntryPointQueryResult* status) {
  if (status) *status = cudaDriverEntryPointSuccess;
  return give(function, dlsym(RTLD_DEFAULT, name));
}

// An event is the host's time in milliseconds.
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) { return give(event, new double); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return delete (double*)event, cudaSuccess; }
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t) {
  return give((double*)event, std::chrono::steady_clock::now().time_since_epoch().count() / 1e6);
}
cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t, unsigned) { return cudaEventRecord(event, 0); }
cudaError_t cudaEventElapsedTime(float* time, cudaEvent_t from, cudaEvent_t to) {
  return give(time, *(double*)to - *(double*)from);
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int) { return handle(stream); }
cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* most) { return *least = 0, give(most, -5); }
cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status) { return give(status, 0); }
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t, cudaStreamCaptureStatus* status, unsigned long long*, cudaGraph_t*,
                                     const cudaGraphNode_t**, const cudaGraphEdgeData**, size_t*) {
  return give(status, 0);
}

int cuDevicePrimaryCtxGetState(int, unsigned* flags, int* is_active) { return *flags = 0, give(is_active, 1); }
int cuGetExportTable() { return cudaErrorNotSupported; }
int cuCtxGetCurrent(void* context) { return give(static_cast<void**>(context), &device); }
int cuModuleGetFunction(void* function) { return handle(function); }
int nvmlDeviceGetCount_v2(int* count) { return give(count, 1); }
int nvmlDeviceGetComputeRunningProcesses(void*, unsigned* count) { return give(count, 0); }
int cublasCreate_v2(void* made) { return handle(made); }
int cublasLtMatmulAlgoGetHeuristic(void*, void*, void*, void*, void*, void*, void*, int, void*, int* count) {
  return give(count, 1);
}
}
