// shapevm._core, the extension module: what _core.pyi declares.
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <cstdlib>
#include <exception>
#include <memory>
#include <new>

#include "bindings/python/core/executor.h"
#include "bindings/python/core/generator.h"
#include "bindings/python/core/library.h"

namespace shapevm::python {
namespace {

struct Runtime {
  Owned<svm_runtime> handle;
};

struct Module {
  std::shared_ptr<const svm_module> handle;
};

// Paths come as bytes, since they need not be UTF-8. Empty means none.
const char* OrNull(const nb::bytes& path) { return path.size() == 0 ? nullptr : path.c_str(); }

void CreateRuntime(Runtime* runtime, const char* device, svm_precision precision, svm_forms forms,
                   const std::array<int64_t, 3>& max_grid, int64_t max_block,
                   int64_t max_shared_bytes, int64_t cache_max_bytes, const nb::bytes& cache_dir,
                   const nb::bytes& bundle, const nb::bytes& dump_dir,
                   const nb::bytes& cuda_library, const nb::bytes& nvrtc_library,
                   int64_t cpu_threads, bool mma_sync, bool tune) {
  svm_runtime_options options = {.struct_size = sizeof options,
                                 .device = device,
                                 .max_grid = {max_grid[0], max_grid[1], max_grid[2]},
                                 .max_block = max_block,
                                 .max_shared_bytes = max_shared_bytes,
                                 .cache_dir = OrNull(cache_dir),
                                 .cache_max_bytes = cache_max_bytes,
                                 .cuda_library = OrNull(cuda_library),
                                 .nvrtc_library = OrNull(nvrtc_library),
                                 .dump_dir = OrNull(dump_dir),
                                 .precision = precision,
                                 .bundle = OrNull(bundle),
                                 .forms = forms,
                                 .mma_sync = mma_sync,
                                 .tune = tune,
                                 .cpu_threads = cpu_threads};
  // Python's logging gets everything and filters it, unless the variable asks for stderr.
  if (const char* level = std::getenv("SHAPEVM_LOG"); level == nullptr || *level == '\0') {
    options.log = KeepMessage;
    options.log_level = SVM_LOG_INFO;
  }
  new (runtime) Runtime{Create<svm_runtime>(svm_runtime_create, &options)};
}

nb::str DeviceOf(const Runtime& runtime) {
  const svm_device_info* info = svm_runtime_device(runtime.handle.get());
  return DeviceName(info->memory, info->ordinal);
}

Module LoadFile(const nb::bytes& path) {
  return {Create<svm_module>(svm_module_load_file, path.c_str(), nullptr)};
}

Module LoadBytes(const nb::bytes& data, const nb::bytes& path) {
  const svm_module_options options = {.struct_size = sizeof options, .path = OrNull(path)};
  return {Create<svm_module>(svm_module_load_memory, data.data(), data.size(), &options)};
}

// `find` gives the array for a constant's name, or None.
Module Assemble(const nb::bytes& text, const nb::callable& find) {
  const CallingPython calling;
  struct Search {
    const nb::callable& find;
    nb::object array;
    Borrowed memory;
    std::exception_ptr failure;
  } search{find};
  const auto lend = [](void* context, const char* name, svm_view* view) {
    auto& [find, array, memory, failure] = *static_cast<Search*>(context);
    try {
      if (failure || (array = find(Text(name))).is_none()) return false;
      memory = Library::Of(array).Borrow(array, {});
      *view = memory.view;
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
    return !failure;
  };
  svm_module* module = nullptr;
  Owned<svm_error> error(svm_module_assemble(text.c_str(), text.size(), lend, &search, &module));
  Owned<svm_module> owned(module);
  if (search.failure) std::rethrow_exception(search.failure);
  Check(error.release());
  return {std::move(owned)};
}

// A size is a number, the name of an open one, or None.
nb::object DeclaredShape(const svm_parameter* parameter) {
  const int32_t rank = svm_parameter_rank(parameter);
  if (rank == SVM_OPEN) return nb::none();
  nb::list shape;
  for (int32_t axis = 0; axis < rank; ++axis) {
    const char* name = svm_parameter_size_name(parameter, axis);
    if (const int64_t size = svm_parameter_size(parameter, axis); size != SVM_OPEN) {
      shape.append(size);
    } else {
      shape.append(*name == '\0' ? nb::none() : nb::object(Text(name)));
    }
  }
  return nb::tuple(shape);
}

template <auto ParameterAt>
nb::list Parameters(const Module& module, size_t index) {
  const svm_function* function = svm_module_function(module.handle.get(), index);
  if (function == nullptr) throw nb::index_error("the module has no such function");
  nb::list parameters;
  while (const svm_parameter* parameter = ParameterAt(function, parameters.size())) {
    const svm_dtype dtype = svm_parameter_dtype(parameter);
    parameters.append(
        nb::make_tuple(Text(svm_parameter_name(parameter)),
                       dtype == SVM_OPEN ? nb::none() : nb::cast(svm_dtype_name(dtype)),
                       DeclaredShape(parameter), svm_parameter_has_default(parameter)));
  }
  return parameters;
}

nb::list FunctionNames(const Module& module) {
  nb::list names;
  while (const svm_function* function = svm_module_function(module.handle.get(), names.size())) {
    names.append(Text(svm_function_name(function)));
  }
  return names;
}

nb::dict Metadata(const Module& module) {
  nb::dict metadata;
  for (size_t index = 0; index < svm_module_metadata_count(module.handle.get()); ++index) {
    size_t size = 0;
    const char* value = svm_module_metadata_value(module.handle.get(), index, &size);
    metadata[Text(svm_module_metadata_key(module.handle.get(), index))] = Text({value, size});
  }
  return metadata;
}

// Stands for tuple(map(id, objects)), which is slow for a model's hundreds of weights.
nb::bytes Identities(const nb::tuple& objects) {
  std::vector<const void*> addresses;
  addresses.reserve(objects.size());
  for (const nb::handle object : objects) addresses.push_back(object.ptr());
  return nb::bytes(addresses.data(), addresses.size() * sizeof(void*));
}

template <typename Runner>
nb::dict StatsOf(Runner& runner) {
  const svm_stats stats = runner.Stats();
  nb::dict fields;
  fields["kernels_compiled"] = stats.kernels_compiled;
  fields["kernels_tuned"] = stats.kernels_tuned;
  fields["plans_built"] = stats.plans_built;
  fields["kernels_compiled_in_background"] = stats.kernels_compiled_in_background;
  fields["cache_hits"] = stats.cache_hits;
  fields["compile_ms"] = stats.compile_ms;
  fields["launches"] = stats.launches;
  fields["launches_retiled"] = stats.launches_retiled;
  fields["peak_device_bytes"] = stats.peak_device_bytes;
  fields["runs"] = stats.runs;
  fields["replays"] = stats.replays;
  return fields;
}

void CreateGenerator(Generator* generator, const Runtime& runtime, const Module& module,
                     const std::vector<int32_t>& stop_tokens, int64_t max_length,
                     int64_t refill_length, int64_t chunk, int64_t memory_limit) {
  new (generator) Generator(runtime.handle.get(), module.handle.get(),
                            {sizeof(svm_generator_options), stop_tokens.data(), stop_tokens.size(),
                             max_length, refill_length, chunk, memory_limit});
}

void StartGenerator(Generator& generator, const std::vector<std::vector<int32_t>>& prompts,
                    int64_t max_tokens, double temperature, int64_t top_k, double top_p,
                    double repetition_penalty, uint64_t seed, bool ignore_stop_tokens,
                    bool keep_logits) {
  generator.Start(prompts, {sizeof(svm_sampling), max_tokens, temperature, top_k, top_p,
                            repetition_penalty, seed, ignore_stop_tokens, keep_logits});
}

void Define(nb::module_& core) {
  using namespace nb::literals;  // NOLINT(google-build-using-namespace)
  using Self = nb::pointer_and_handle<Executor>;

  // A model may well outlive the interpreter, as in a daemon thread.
  nb::set_leak_warnings(false);
  CallingPython::GuardExit();
  Py_AtExit(Executor::StopAll);
  core.attr("version") = svm_version();
  core.def("identities", Identities);
  DefineTensor(core);

  nb::class_<Runtime>(core, "Runtime")
      .def("__init__", CreateRuntime, "device"_a, "precision"_a, "forms"_a, "max_grid"_a,
           "max_block"_a, "max_shared_bytes"_a, "cache_max_bytes"_a, "cache_dir"_a, "bundle"_a,
           "dump_dir"_a, "cuda_library"_a, "nvrtc_library"_a, "cpu_threads"_a, "mma_sync"_a,
           "tune"_a)
      .def_prop_ro("device", DeviceOf);

  nb::class_<Module>(core, "Module")
      .def_static("load_file", LoadFile)
      .def_static("load_bytes", LoadBytes)
      .def_static("assemble", Assemble)
      .def("function_names", FunctionNames)
      .def("metadata", Metadata)
      .def("inputs", Parameters<svm_function_input>)
      .def("outputs", Parameters<svm_function_output>)
      .def("save", [](const Module& module, const nb::bytes& path) {
        Invoke(svm_module_save, module.handle.get(), path.c_str());
      });

  nb::class_<Executor>(core, "Executor")
      .def("__init__",
           [](Executor* executor, const Runtime& runtime, const Module& module, int64_t limit) {
             new (executor) Executor(runtime.handle.get(), module.handle, limit);
           })
      .def("run",
           [](Self self, size_t function, const nb::tuple& inputs, const nb::tuple& outputs,
              double timeout) { return self.p->Run(self.h, function, inputs, outputs, timeout); })
      .def("warm_up", &Executor::WarmUp)
      .def("rule_out_lazy_arrays", &Executor::RuleOutLazyArrays)
      .def("wait", &Executor::Wait)
      .def("stats", StatsOf<Executor>)
      .def("upload", [](Self self, nb::handle array) { return self.p->Upload(self.h, array); });

  nb::class_<Generator>(core, "Generator")
      .def("__init__", CreateGenerator, "runtime"_a, "module"_a, "stop_tokens"_a, "max_length"_a,
           "refill_length"_a, "chunk"_a, "memory_limit"_a)
      .def("start", StartGenerator, "prompts"_a, "max_tokens"_a, "temperature"_a, "top_k"_a,
           "top_p"_a, "repetition_penalty"_a, "seed"_a, "ignore_stop_tokens"_a, "keep_logits"_a)
      .def("next", &Generator::Next)
      .def("logits", &Generator::Logits)
      .def("stats", StatsOf<Generator>)
      .def("save", &Generator::Save)
      .def_prop_ro("max_length", [](const Generator& self) { return self.Describe().max_length; })
      .def_prop_ro("tokens_reused",
                   [](const Generator& self) { return self.Describe().tokens_reused; });
}

}  // namespace
}  // namespace shapevm::python

NB_MODULE(_core, core) { shapevm::python::Define(core); }
