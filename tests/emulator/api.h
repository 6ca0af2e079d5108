// The driver's entry points. Each is cu<Name>, with one more parameter in front: the Device, or
// the Context if the call needs one to be current and healthy.
#pragma once

#include <cuda.h>

#include "absl/strings/string_view.h"
#include "tests/emulator/context.h"

namespace shapevm::emulator::api {

// api_device.cc

CUresult GetErrorName(CUresult error, const char** name);
CUresult GetErrorString(CUresult error, const char** text);
CUresult Init(Device& device, unsigned flags);
CUresult DriverGetVersion(Device& device, int* version);
CUresult DeviceGetCount(Device& device, int* count);
CUresult DeviceGet(Device& device, CUdevice* handle, int ordinal);
CUresult DeviceGetName(Device& device, char* name, int size, CUdevice handle);
CUresult DeviceGetAttribute(Device& device, int* value, CUdevice_attribute attribute,
                            CUdevice handle);
CUresult DevicePrimaryCtxRetain(Device& device, CUcontext* context, CUdevice handle);
CUresult DevicePrimaryCtxRelease(Device& device, CUdevice handle);
CUresult CtxPushCurrent(Device& device, CUcontext context);
CUresult CtxPopCurrent(Device& device, CUcontext* context);
CUresult CtxCreate(Device& device, CUcontext* context, unsigned flags, CUdevice handle);
CUresult CtxDestroy(Device& device, CUcontext context);
CUresult CtxGetCurrent(Device& device, CUcontext* context);
CUresult CtxGetDevice(Context& context, CUdevice* handle);
CUresult CtxGetId(Device& device, CUcontext context, unsigned long long* id);

// The calling thread's current context, or null.
Context* CurrentContext(Device& device);

// api_memory.cc

CUresult MemAlloc(Context& context, CUdeviceptr* address, size_t size);
CUresult MemFree(Context& context, CUdeviceptr address);
CUresult MemHostAlloc(Context& context, void** address, size_t size, unsigned flags);
CUresult MemHostGetDevicePointer(Context& context, CUdeviceptr* address, void* host,
                                 unsigned flags);
CUresult MemFreeHost(Context& context, void* address);
CUresult MemcpyHtoDAsync(Context& context, CUdeviceptr to, const void* from, size_t size,
                         CUstream stream);
CUresult MemcpyDtoHAsync(Context& context, void* to, CUdeviceptr from, size_t size,
                         CUstream stream);
CUresult PointerGetAttributes(Device& device, unsigned count, CUpointer_attribute* attributes,
                              void** values, CUdeviceptr address);

// api_stream.cc

CUresult StreamCreate(Context& context, CUstream* handle, unsigned flags);
CUresult StreamDestroy(Context& context, CUstream handle);
CUresult StreamSynchronize(Context& context, CUstream handle);
CUresult StreamWaitEvent(Context& context, CUstream stream, CUevent event, unsigned flags);
CUresult EventCreate(Context& context, CUevent* handle, unsigned flags);
CUresult EventDestroy(Context& context, CUevent handle);
CUresult EventRecord(Context& context, CUevent event, CUstream stream);
CUresult EventSynchronize(Context& context, CUevent handle);
CUresult EventElapsedTime(Context& context, float* milliseconds, CUevent start, CUevent end);

// api_launch.cc

CUresult ModuleLoadData(Context& context, CUmodule* handle, const void* image);
CUresult ModuleUnload(Context& context, CUmodule handle);
CUresult ModuleGetFunction(Context& context, CUfunction* function, CUmodule handle,
                           const char* name);
CUresult FuncGetAttribute(Context& context, int* value, CUfunction_attribute attribute,
                          CUfunction handle);
CUresult FuncSetAttribute(Context& context, CUfunction handle, CUfunction_attribute attribute,
                          int value);
CUresult OccupancyMaxActiveBlocksPerMultiprocessor(Context& context, int* blocks, CUfunction handle,
                                                   int threads, size_t shared_bytes);
CUresult LaunchKernelEx(Context& context, const CUlaunchConfig* config, CUfunction function,
                        void** parameters, void** extra);
CUresult GraphCreate(Context& context, CUgraph* handle, unsigned flags);
CUresult GraphDestroy(Context& context, CUgraph handle);
CUresult GraphAddKernelNode(Context& context, CUgraphNode* node, CUgraph handle,
                            const CUgraphNode* dependencies, size_t count,
                            const CUDA_KERNEL_NODE_PARAMS* call);
CUresult GraphAddDependencies(Context& context, CUgraph handle, const CUgraphNode* from,
                              const CUgraphNode* to, const CUgraphEdgeData* edges, size_t count);
CUresult GraphKernelNodeSetAttribute(Context& context, CUgraphNode node, CUkernelNodeAttrID id,
                                     const CUkernelNodeAttrValue* value);
CUresult GraphInstantiateWithFlags(Context& context, CUgraphExec* executable, CUgraph handle,
                                   unsigned long long flags);
CUresult GraphExecKernelNodeSetParams(Context& context, CUgraphExec handle, CUgraphNode node,
                                      const CUDA_KERNEL_NODE_PARAMS* call);
CUresult GraphExecDestroy(Context& context, CUgraphExec handle);
CUresult GraphLaunch(Context& context, CUgraphExec handle, CUstream stream);

// api_library.cc

CUresult LibraryLoadData(Device& device, CUlibrary* handle, const void* image,
                         CUjit_option* jit_options, void** jit_values, unsigned jit_count,
                         CUlibraryOption* options, void** values, unsigned count);
CUresult LibraryUnload(Device& device, CUlibrary handle);
CUresult LibraryGetKernel(Device& device, CUkernel* kernel, CUlibrary handle, const char* name);
CUresult KernelGetFunction(Context& context, CUfunction* function, CUkernel kernel);

// api_capture.cc

// These two ruin the captures that the call of that name offends. Only kernels can be captured
// here.
CUresult CheckSafeDuringCaptures(Context& context, absl::string_view name);
CUresult CheckNotCapturing(Context& context, absl::string_view name, CUstream stream);

CUresult ThreadExchangeStreamCaptureMode(Device& device, CUstreamCaptureMode* mode);
CUresult StreamBeginCapture(Context& context, CUstream stream, CUstreamCaptureMode mode);
CUresult StreamEndCapture(Context& context, CUstream stream, CUgraph* graph);
CUresult StreamGetCaptureInfo(Context& context, CUstream stream, CUstreamCaptureStatus* status,
                              cuuint64_t* id, CUgraph* graph, const CUgraphNode** dependencies,
                              size_t* count);

}  // namespace shapevm::emulator::api
