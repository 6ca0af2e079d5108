// Entry points for libraries, which belong to no context.
#include <utility>

#include "tests/emulator/api.h"

namespace shapevm::emulator::api {

CUresult LibraryLoadData(Device& device, CUlibrary* handle, const void* image,
                         CUjit_option* /*jit_options*/, void** /*jit_values*/, unsigned jit_count,
                         CUlibraryOption* /*options*/, void** /*values*/, unsigned count) {
  if (jit_count != 0 || count != 0) return Report(CUDA_ERROR_NOT_SUPPORTED, "library options");
  if (const CUresult result = Module().Load(image); result != CUDA_SUCCESS) return result;
  *handle = device.libraries.Add(std::make_shared<Library>(Library{std::string(ImageAt(image))}));
  return CUDA_SUCCESS;
}

CUresult LibraryUnload(Device& device, CUlibrary handle) { return device.libraries.Remove(handle); }

CUresult LibraryGetKernel(Device& device, CUkernel* kernel, CUlibrary handle, const char* name) {
  const std::shared_ptr<Library> library = device.libraries.Find(handle);
  if (library == nullptr) return CUDA_ERROR_INVALID_HANDLE;
  *kernel = reinterpret_cast<CUkernel>(&library->kernels.emplace_back(library.get(), name));
  return CUDA_SUCCESS;
}

CUresult KernelGetFunction(Context& context, CUfunction* function, CUkernel kernel) {
  const auto& [library, name] = *reinterpret_cast<const Library::Kernel*>(kernel);
  if (!library->modules.contains(context.id)) {
    Module module;
    if (const CUresult error = module.Load(library->image.data())) return error;
    library->modules[context.id] = std::move(module);
  }
  std::shared_ptr<Function> found = library->modules[context.id].Find(name);
  if (found == nullptr) return CUDA_ERROR_NOT_FOUND;
  *function = context.functions.Add(std::move(found));
  return CUDA_SUCCESS;
}

}  // namespace shapevm::emulator::api
