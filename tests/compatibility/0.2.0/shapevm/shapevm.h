// ShapeVM's C API: runs tensor programs on NVIDIA GPUs. This header is the whole contract.
//
// Objects    A runtime owns one device's kernels and weights. A module is a loaded program. An
//            executor runs one module on one runtime. A tensor is a typed view of memory.
// Ownership  The caller destroys each object that it gets through a `T**`, in any order: each keeps
//            alive what it needs. Destroying NULL does nothing. A `const T*` lives as long as the
//            object that it came from. Arguments are not kept, unless a comment says so.
// Errors     A function that can fail returns NULL, or an error for the caller to destroy. On
//            failure it leaves its out-parameters untouched, and every object stays usable. Nothing
//            throws or aborts, and nothing prints unless asked to. A function that cannot fail
//            needs an object that is not NULL. A callback must not throw, or call this API.
// Threads    An executor serves one thread at a time. Everything else may be shared freely, except
//            for the elements of a tensor that a run is writing.
// Growth     This header is append-only. Each struct, unless it is an array's element, starts with
//            its own size, and zero is every option's default:
//                svm_run_options options = {.struct_size = sizeof options, .no_wait = true};
//            An older, shorter struct always works. So does a newer one whose extra options are
//            zero. A NULL pointer to options means all defaults. Padding must be zero. In a struct
//            that the library fills, it lowers `struct_size` to as much as it knows.
#ifndef SHAPEVM_SHAPEVM_H_
#define SHAPEVM_SHAPEVM_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __GNUC__
#define SVM_API __attribute__((visibility("default")))
#else
#define SVM_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef struct svm_error svm_error;
typedef struct svm_runtime svm_runtime;
typedef struct svm_module svm_module;
typedef struct svm_function svm_function;
typedef struct svm_parameter svm_parameter;
typedef struct svm_tensor svm_tensor;
typedef struct svm_executor svm_executor;
typedef struct svm_generator svm_generator;
typedef struct svm_kernels svm_kernels;

// "MAJOR.MINOR.PATCH" of the loaded library.
SVM_API const char* svm_version(void);

// ---- Errors -------------------------------------------------------------------------------------

// Later versions may add codes.
typedef int32_t svm_code;
enum {
  SVM_ERROR_INVALID = 1,       // A bad argument, model or input.
  SVM_ERROR_NOT_FOUND = 2,     // No such file or function.
  SVM_ERROR_UNSUPPORTED = 3,   // Valid, but beyond this version.
  SVM_ERROR_OUT_OF_RANGE = 4,  // An index that came from data, for one.
  SVM_ERROR_EXHAUSTED = 5,     // Memory, or a limit of the device.
  SVM_ERROR_UNAVAILABLE = 6,   // No usable GPU, driver or NVRTC.
  SVM_ERROR_CANCELLED = 7,     // By svm_executor_cancel.
  SVM_ERROR_OTHER = 8,         // The system, the driver or the compiler failed.
  SVM_ERROR_TIMED_OUT = 9,
  SVM_ERROR_GPU_LOST = 10,  // To this process, for good: a kernel faulted, or it was forked.
};

SVM_API svm_code svm_error_code(const svm_error* error);
SVM_API const char* svm_error_message(const svm_error* error);
SVM_API void svm_error_destroy(svm_error* error);

// ---- Tensors ------------------------------------------------------------------------------------

// Stands for a type, a rank or a size that a module leaves open.
enum { SVM_OPEN = -1 };

typedef int32_t svm_dtype;
enum {
  SVM_BOOL = 0,  // One byte.
  SVM_INT8 = 1,
  SVM_INT16 = 2,
  SVM_INT32 = 3,
  SVM_INT64 = 4,
  SVM_UINT8 = 5,
  SVM_UINT16 = 6,
  SVM_UINT32 = 7,
  SVM_UINT64 = 8,
  SVM_FLOAT16 = 9,
  SVM_BFLOAT16 = 10,
  SVM_FLOAT32 = 11,
  SVM_FLOAT64 = 12,
};

// Bytes per element, and the name as NumPy spells it. 0 and "unknown" for any other number.
SVM_API size_t svm_dtype_size(svm_dtype dtype);
SVM_API const char* svm_dtype_name(svm_dtype dtype);

typedef int32_t svm_memory;
enum {
  SVM_MEMORY_HOST = 0,
  SVM_MEMORY_CUDA = 1,  // Of the GPU's primary context, which the CUDA runtime API uses too.
};

// The element at coordinates c is ((T*)data)[c[0] * strides[0] + c[1] * strides[1] + ...].
typedef struct svm_view {
  size_t struct_size;
  void* data;  // Aligned to the element type. May be NULL if there are no elements.
  svm_dtype dtype;
  int32_t rank;  // At most 32.
  const int64_t* shape;
  const int64_t* strides;  // In elements, and of any sign. NULL means contiguous and row-major.
  svm_memory memory;
  int32_t ordinal;  // Which GPU, for SVM_MEMORY_CUDA.
} svm_view;

typedef void (*svm_release_callback)(void* context);

// A tensor over the caller's memory, which is not copied. If this succeeds, `release` (which may be
// NULL) is called once, when the tensor is destroyed and nothing else refers to its memory.
SVM_API svm_error* svm_tensor_wrap(const svm_view* view, svm_release_callback release,
                                   void* release_context, svm_tensor** tensor);

// DLPack 1.x, as its own dlpack.h defines it. Neither function copies, or waits for a stream.
struct DLManagedTensorVersioned;

// As svm_tensor_wrap, with the deleter of `managed` as `release`. A tensor that is flagged
// read-only cannot be an output.
SVM_API svm_error* svm_tensor_from_dlpack(struct DLManagedTensorVersioned* managed,
                                          svm_tensor** tensor);

// A new share of the tensor's memory, which lasts until its deleter is called.
SVM_API svm_error* svm_tensor_to_dlpack(const svm_tensor* tensor,
                                        struct DLManagedTensorVersioned** managed);

// A host tensor from a serialized ONNX TensorProto, as in the .pb files of ONNX's test data.
SVM_API svm_error* svm_tensor_parse_onnx(const void* bytes, size_t size, svm_tensor** tensor);

// The view never changes, and always has strides.
SVM_API const svm_view* svm_tensor_view(const svm_tensor* tensor);
SVM_API void svm_tensor_destroy(svm_tensor* tensor);

// ---- Modules ------------------------------------------------------------------------------------

typedef struct svm_module_options {
  size_t struct_size;
  // For a model in memory: the file that it stands for, beside which ONNX's external data lies.
  const char* path;
  // Use weights in memory where they lie. They must then stay unchanged until the module, and every
  // executor of it, is destroyed.
  bool borrow;
  char padding[7];  // Spelled out, here and below, so that initializers clear it.
} svm_module_options;

// Loads bytecode, assembly or ONNX, told apart by content, and verifies it. A file is read
// into memory, and so is ONNX's external data: no later change to them affects the module.
SVM_API svm_error* svm_module_load_file(const char* path, const svm_module_options* options,
                                        svm_module** module);
SVM_API svm_error* svm_module_load_memory(const void* bytes, size_t size,
                                          const svm_module_options* options, svm_module** module);
SVM_API void svm_module_destroy(svm_module* module);

// Fills `view` with the host memory of the constant `$name`, or returns false if there is none.
// That memory, and the view's arrays, are read before the next call.
typedef bool (*svm_constant_callback)(void* context, const char* name, svm_view* view);

// Loads assembly whose weights are not in its text. It asks `find` for each constant that the text
// uses and does not define, and copies it.
SVM_API svm_error* svm_module_assemble(const char* text, size_t size, svm_constant_callback find,
                                       void* context, svm_module** module);

// Writes the module, with its weights, as bytecode. `path` may be the file that it came from.
SVM_API svm_error* svm_module_save(const svm_module* module, const char* path);

// A model's metadata is text under keys, such as ONNX's `metadata_props`, and lives as long as the
// module. The keys are sorted. An index past the end, or a key that is missing, gives NULL. A value
// may hold null bytes, so `size`, which may be NULL, gets its length.
SVM_API size_t svm_module_metadata_count(const svm_module* module);
SVM_API const char* svm_module_metadata_key(const svm_module* module, size_t index);
SVM_API const char* svm_module_metadata_value(const svm_module* module, size_t index, size_t* size);
SVM_API const char* svm_module_find_metadata(const svm_module* module, const char* key,
                                             size_t* size);

// Functions and parameters live as long as the module or an executor of it. An index past the end
// gives NULL. An ONNX model's graph is the function "main".
SVM_API size_t svm_module_function_count(const svm_module* module);
SVM_API const svm_function* svm_module_function(const svm_module* module, size_t index);
SVM_API svm_error* svm_module_find_function(const svm_module* module, const char* name,
                                            const svm_function** function);

SVM_API const char* svm_function_name(const svm_function* function);
SVM_API size_t svm_function_input_count(const svm_function* function);
SVM_API size_t svm_function_output_count(const svm_function* function);
SVM_API const svm_parameter* svm_function_input(const svm_function* function, size_t index);
SVM_API const svm_parameter* svm_function_output(const svm_function* function, size_t index);

// The type, the rank and each size may be SVM_OPEN. An open size may have a name, else it has "".
// Among a run's inputs, one name has one size, unless they are ONNX's or assembly declares them
// `loose`. An output's shape is only what its model claims.
SVM_API const char* svm_parameter_name(const svm_parameter* parameter);
SVM_API svm_dtype svm_parameter_dtype(const svm_parameter* parameter);
SVM_API int32_t svm_parameter_rank(const svm_parameter* parameter);
SVM_API int64_t svm_parameter_size(const svm_parameter* parameter, int32_t axis);
SVM_API const char* svm_parameter_size_name(const svm_parameter* parameter, int32_t axis);
SVM_API bool svm_parameter_has_default(const svm_parameter* parameter);

// ---- Runtimes -----------------------------------------------------------------------------------

typedef int32_t svm_precision;
enum {
  SVM_PRECISION_EXACT = 0,
  SVM_PRECISION_TF32 = 1,  // These two round the operands of float32 products, for speed.
  SVM_PRECISION_F16 = 2,
  SVM_PRECISION_TF32_CONV = 3,  // Tf32 in convolutions alone, as PyTorch has by default.
};

// How sizes reach a kernel: as constants in an exact one, or as arguments of a general one, which
// serves other shapes too. Both give the same bits.
typedef int32_t svm_forms;
enum {
  // General where a model declares open sizes or its shapes have changed, and otherwise exact,
  // unless the other form needs no compile. A shape that keeps coming gets exact kernels in the
  // background.
  SVM_FORMS_AUTO = 0,
  SVM_FORMS_EXACT = 1,
  SVM_FORMS_GENERAL = 2,
};

typedef int32_t svm_log_level;
enum {
  SVM_LOG_DEFAULT = 0,
  SVM_LOG_OFF = 1,
  SVM_LOG_WARNING = 2,  // Something is wrong, but the call goes on.
  SVM_LOG_INFO = 3,     // Each compile, cache hit and re-tile, with its reason.
};

// May be called from any thread, by one at a time, until the runtime and all that came from it are
// destroyed.
typedef void (*svm_log_callback)(void* context, svm_log_level level, const char* message);

// The caller's allocator of a GPU's memory. A block is aligned to 256 bytes, and need only be ready
// for the work that is queued on `stream` from now on, as with cudaMallocAsync. NULL means out of
// memory. A block comes back once all of ShapeVM's work on it has ended, on whichever streams.
// Any number of threads may call these at once, until the runtime and all that came from it are
// destroyed. They are not given a current CUDA context.
typedef void* (*svm_allocate_callback)(void* context, size_t size, void* stream);
typedef void (*svm_deallocate_callback)(void* context, void* block, size_t size);

// An option that is left zero takes the value of the environment variable named beside it.
typedef struct svm_runtime_options {
  size_t struct_size;
  // "auto" (the default), "cpu", "cuda" or "cuda:N". Where there is no GPU, "auto" takes the CPU
  // with a warning. A GPU that lacks a usable driver or NVRTC is SVM_ERROR_UNAVAILABLE.
  const char* device;

  // These can only lower the GPU's own limits.
  int64_t max_grid[3];
  int64_t max_block;  // Threads per block.
  int64_t max_shared_bytes;

  const char* cache_dir;      // SHAPEVM_CACHE_DIR, else "shapevm" under the XDG cache folder.
  int64_t cache_max_bytes;    // SHAPEVM_CACHE_MAX_BYTES.
  const char* cuda_library;   // SHAPEVM_CUDA_LIBRARY: the driver's path.
  const char* nvrtc_library;  // SHAPEVM_NVRTC_LIBRARY.
  const char* dump_dir;       // SHAPEVM_DUMP_DIR: gets each kernel's source.

  // Without a callback, messages go to stderr if a level was asked for, and else nowhere.
  svm_log_callback log;
  void* log_context;
  svm_log_level log_level;  // SHAPEVM_LOG ("off", "warning" or "info"), else SVM_LOG_WARNING.

  svm_precision precision;
  bool trace;  // Time each compile and kernel, so that runs wait. See svm_runtime_read_trace.
  char padding[7];

  // A file from `vmc --kernels`, whose kernels need no NVRTC. It is read at once, as a module is.
  // One that is damaged, or that the GPU cannot run, is an error. The CPU ignores it.
  const char* bundle;
  svm_forms forms;
  // Tile as for a GeForce, on any card: with mma.sync, 99 KiB of shared memory and no clusters.
  bool mma_sync;
  // Time each new matmul's and convolution's best few tilings on the GPU, before the run that first
  // needs it. The winners go to the disk cache, where any later runtime finds them. Results keep
  // their bits. Progress is logged as SVM_LOG_INFO at every log_level but SVM_LOG_OFF. It is an
  // error with a bundle. The CPU ignores it.
  bool tune;
  char more_padding[2];

  // Both or neither: the source of all weights, arenas and new tensors on a GPU, in place of the
  // driver. Executors reuse their blocks, so a warm run calls neither. The CPU ignores them.
  svm_allocate_callback allocate;
  svm_deallocate_callback deallocate;
  void* allocator_context;

  // The most that a run on the CPU uses. They change no result. Default: the processors that the
  // process may use, up to 16.
  int64_t cpu_threads;
} svm_runtime_options;

typedef struct svm_device_info {
  size_t struct_size;
  const char* name;   // "cpu", or "cuda:0 (NVIDIA H100 80GB HBM3)".
  svm_memory memory;  // With `ordinal`, where the device's own tensors lie.
  int32_t ordinal;
} svm_device_info;

typedef int32_t svm_event_kind;
enum {
  SVM_EVENT_COMPILE = 0,
  SVM_EVENT_KERNEL = 1,
};

typedef struct svm_event {
  size_t struct_size;
  const char* name;
  svm_event_kind kind;  // Skip those that you do not know.
  double start_us;      // Since the runtime was created.
  double duration_us;
  // The least that a kernel must move and compute, and the card's peak rates for that work. Each is
  // 0 where it is not known.
  int64_t bytes;
  int64_t flops;
  double peak_bytes_per_second;
  double peak_flops_per_second;
} svm_event;

typedef void (*svm_event_callback)(void* context, const svm_event* event);

SVM_API svm_error* svm_runtime_create(const svm_runtime_options* options, svm_runtime** runtime);
SVM_API void svm_runtime_destroy(svm_runtime* runtime);
SVM_API const svm_device_info* svm_runtime_device(const svm_runtime* runtime);

// Hands over the events since the last read, and forgets them. An event lives until `visit`
// returns. The CPU has no compiles and no kernels.
SVM_API svm_error* svm_runtime_read_trace(svm_runtime* runtime, svm_event_callback visit,
                                          void* context);

// ---- Executors ----------------------------------------------------------------------------------

typedef struct svm_executor_options {
  size_t struct_size;
  // In bytes, on the tensors that the executor allocates, and on a GPU the runtime's weights too.
  int64_t memory_limit;  // Default: none.
  // For the random ops that have no seed of their own. Executors with the same one draw the same
  // numbers, on any device. Default: a new one from the system.
  uint64_t seed;
} svm_executor_options;

// Finds memory for outputs[index], once its type and shape are known. `view` has them, and lives
// until this returns. Set its `data`, to contiguous and aligned memory, and its `memory`; or leave
// `data` NULL for a new tensor as usual. The memory of a contiguous input of that type and shape
// ties the output to it. Returning false fails the run with SVM_ERROR_EXHAUSTED.
typedef bool (*svm_output_callback)(void* context, size_t index, svm_view* view);

typedef struct svm_run_options {
  size_t struct_size;
  // With `use_stream`, the CUstream or cudaStream_t to queue the work on, where NULL is CUDA's
  // default stream. Else the executor uses its own, which is ordered with the default stream.
  void* stream;
  double timeout_seconds;  // Stops a run as svm_executor_cancel does.
  bool use_stream;
  // Return once the work is queued, unless the host needs a result. The run's device tensors must
  // live until that work ends. An error found in it fails the executor's next run or wait, once.
  // If `stream` is capturing a CUDA graph, a run like an earlier one, with all tensors on the GPU,
  // is captured. The graph is valid while the executor lives. What cannot be captured fails with
  // SVM_ERROR_UNSUPPORTED, and leaves the capture valid.
  bool no_wait;
  // Allocate new outputs in the device's memory rather than the host's.
  bool device_outputs;
  char padding[5];

  // Called on the run's thread for each output that is NULL, which stays NULL if this places it.
  svm_output_callback place_output;
  void* place_output_context;
} svm_run_options;

typedef struct svm_stats {
  size_t struct_size;        // Set by the caller.
  int64_t kernels_compiled;  // By the whole runtime, as are the next two.
  int64_t cache_hits;
  double compile_ms;
  int64_t launches;  // In the latest run, as is the next.
  int64_t launches_retiled;
  int64_t peak_device_bytes;
  int64_t runs;
  int64_t replays;  // Runs that needed no interpreting.
  // By the whole runtime, while no run waited. They count in neither kernels_compiled nor
  // compile_ms.
  int64_t kernels_compiled_in_background;
  int64_t plans_built;  // The times that a run of this executor waited for a region to be planned.
  int64_t kernels_tuned;  // By the whole runtime: those whose tilings it has timed.
} svm_stats;

// Executors of one module on one runtime share its kernels and its weights on the device.
SVM_API svm_error* svm_executor_create(svm_runtime* runtime, const svm_module* module,
                                       const svm_executor_options* options,
                                       svm_executor** executor);

// Waits for the executor's work, and logs an index out of range that nothing has reported.
SVM_API void svm_executor_destroy(svm_executor* executor);

// Runs a function of the executor's module. Both arrays are in the function's order.
//
// An input may be on the host or on the executor's GPU, with any strides. Host memory may change as
// soon as this returns. An input that is NULL, or missing from the end, takes its default.
//
// What outputs[i] holds on entry says where that result goes:
//   NULL       Into a new contiguous tensor, which is stored there for the caller to destroy.
//   a tensor   Into that tensor, on the host or on the GPU. It must be contiguous, have the
//              result's type and shape, and overlap no input and no other output.
//   inputs[j]  The two are tied: the result replaces that input in place. State such as a KV cache
//              thus stays on the GPU from run to run.
// Arguments are checked before any tensor is written. If the work itself then fails, as on an index
// out of range, the elements of the caller's output tensors are undefined.
SVM_API svm_error* svm_executor_run(svm_executor* executor, const svm_function* function,
                                    const svm_tensor* const* inputs, size_t input_count,
                                    svm_tensor** outputs, size_t output_count,
                                    const svm_run_options* options);

// Stores new tensors that have the types and shapes of that run's results, but no memory. It does
// only the work that a shape depends on, which for most programs is none.
SVM_API svm_error* svm_executor_infer(svm_executor* executor, const svm_function* function,
                                      const svm_tensor* const* inputs, size_t input_count,
                                      svm_tensor** outputs, size_t output_count,
                                      const svm_run_options* options);

// Readies the kernels, the weights and the plan for these inputs, so that no later run waits for
// them. It runs the function on zeros, or with integers of 1 if an index is then out of range, and
// waits. It uses up no random numbers. Of each view, only the type and the shape count; NULL takes
// the default. `ties` is NULL, or gives for each output the input that it replaces in place, or -1.
SVM_API svm_error* svm_executor_warm_up(svm_executor* executor, const svm_function* function,
                                        const svm_view* const* inputs, size_t input_count,
                                        const int32_t* ties, const svm_run_options* options);

// Waits for the runs that did not, and reports what went wrong in them. So does any other function
// of the executor that waits.
SVM_API svm_error* svm_executor_wait(svm_executor* executor);

// Stops the run in progress, or if there is none, the next. A compile and the work that is queued
// on a GPU go on to their end, so the run may still succeed. Unlike the rest, this may be called
// from any thread, and from a signal handler.
SVM_API void svm_executor_cancel(svm_executor* executor);

SVM_API svm_error* svm_executor_stats(const svm_executor* executor, svm_stats* stats);

// These three serve callers with no CUDA of their own. Each follows the executor's earlier runs,
// and waits. The first two make a contiguous tensor in the device's memory, with undefined elements
// or with a copy of `source`. The last fills exactly `size` host bytes, in row-major order.
SVM_API svm_error* svm_executor_allocate(svm_executor* executor, svm_dtype dtype, int32_t rank,
                                         const int64_t* shape, svm_tensor** tensor);
SVM_API svm_error* svm_executor_upload(svm_executor* executor, const svm_tensor* source,
                                       svm_tensor** tensor);
SVM_API svm_error* svm_executor_download(svm_executor* executor, const svm_tensor* source,
                                         void* destination, size_t size);

// Likewise, it fills a contiguous tensor that has the type and shape of `source`, and does not
// overlap it. Each may be on the host or on the GPU.
SVM_API svm_error* svm_executor_copy(svm_executor* executor, const svm_tensor* source,
                                     svm_tensor* destination);

// ---- Text generation ----------------------------------------------------------------------------

// Each of the first four defaults to the module's metadata, which svm_generator_save writes.
typedef struct svm_generator_options {
  size_t struct_size;
  const int32_t* stop_tokens;  // Each ends a sequence, as its last token.
  size_t stop_token_count;
  int64_t max_length;  // The most tokens of a prompt and its answer together.
  // For LongRoPE: a longer sequence has other rotary frequencies, so its cache is filled again.
  int64_t refill_length;
  int64_t chunk;         // The tokens of a prompt that go through the model at once. Default: 512.
  int64_t memory_limit;  // As an executor's.
} svm_generator_options;

typedef struct svm_prompt {
  const int32_t* tokens;
  size_t count;
} svm_prompt;

// The penalty applies first, then the temperature, top_k and top_p. Zero turns each of them off.
typedef struct svm_sampling {
  size_t struct_size;
  int64_t max_tokens;  // Of each answer.
  double temperature;  // Without one, each token is the likeliest.
  int64_t top_k;
  double top_p;
  double repetition_penalty;
  uint64_t seed;  // Default: a new one from the system.
  bool ignore_stop_tokens;
  bool keep_logits;  // For svm_generator_logits. The host then waits for every step.
  char padding[6];
} svm_sampling;

// What svm_generator_next gives in place of a token, for a sequence that has ended.
enum {
  SVM_END_STOP_TOKEN = -1,
  SVM_END_MAX_TOKENS = -2,
  SVM_END_MAX_LENGTH = -3,
};

typedef struct svm_generator_info {
  size_t struct_size;  // Set by the caller.
  int64_t vocabulary;
  int64_t max_length;     // 0 for none.
  int64_t tokens_reused;  // Of the latest prompts, those that were in the cache already.
} svm_generator_info;

// The module's "main" must be a decoder: it takes "input_ids" and the caches "past_key_values.*",
// perhaps with "attention_mask" and "position_ids", and gives "logits" and "present.*". Like an
// executor, a generator serves one thread at a time, and shares its runtime's kernels and weights.
SVM_API svm_error* svm_generator_create(svm_runtime* runtime, const svm_module* module,
                                        const svm_generator_options* options,
                                        svm_generator** generator);
SVM_API void svm_generator_destroy(svm_generator* generator);

// Replaces the generator's sequences by these prompts, which may differ in length. It only checks
// and copies them. If there are as many as before, each keeps the cache of the first tokens that it
// shares with the sequence before it, as a conversation's next turn does.
SVM_API svm_error* svm_generator_start(svm_generator* generator, const svm_prompt* prompts,
                                       size_t count, const svm_sampling* sampling);

// Stores each sequence's next token, or why it has ended. `count` is the number of prompts. After
// an error, or a cancellation, another call goes on from the same place.
SVM_API svm_error* svm_generator_next(svm_generator* generator, int32_t* tokens, size_t count);

// What the latest tokens were drawn from, before any penalty: [prompts, vocabulary]. They live
// until the generator's next use. NULL unless the sampling keeps them.
SVM_API const float* svm_generator_logits(const svm_generator* generator);

SVM_API svm_error* svm_generator_describe(const svm_generator* generator, svm_generator_info* info);

// The generator's own, for svm_executor_cancel and svm_executor_stats. It must not be destroyed.
SVM_API svm_executor* svm_generator_executor(svm_generator* generator);

// Writes the model as bytecode, with the stop tokens and the two lengths as its metadata.
SVM_API svm_error* svm_generator_save(const svm_generator* generator, const char* path);

// ---- Your own kernels ---------------------------------------------------------------------------

// CUDA C++ for NVRTC. An entry is later named by its position among the entries.
typedef struct svm_source {
  size_t struct_size;
  const char* text;
  const char* const* entries;  // "add", "ns::scale<float, 4>", or a mangled name.
  size_t entry_count;
  const char* const* options;  // NVRTC's. They need not name the architecture.
  size_t option_count;
  const char* const* include_dirs;  // Searched before the CUDA headers that lie beside NVRTC.
  size_t include_dir_count;
  const char* const* constants;  // Each "NAME=VALUE", which becomes a macro.
  size_t constant_count;
} svm_source;

// A launch as the kernel's author means it. Give all three extents of the grid and of the block.
typedef struct svm_launch {
  size_t struct_size;
  int64_t grid[3];
  int64_t block[3];
  int64_t shared_bytes;  // Dynamic.
  int64_t cluster[3];    // In blocks, or all 0.
  bool cooperative;
  // No thread depends on another of its block, so a block that is too large may run as several.
  bool independent_threads;
  char padding[6];
} svm_launch;

// Its pointers live as long as the kernels that it came from.
typedef struct svm_cubin {
  size_t struct_size;  // Set by the caller.
  const void* data;    // For cuModuleLoadData. It holds all the entries.
  size_t size;
  const char* symbol;  // For cuModuleGetFunction.
} svm_cubin;

// Since the kernels were created. The source as written and each re-tiled form count once each.
typedef struct svm_kernel_stats {
  size_t struct_size;  // Set by the caller.
  int64_t compiles;
  int64_t cache_hits;
  double compile_ms;
  int64_t launches;
  int64_t launches_retiled;
} svm_kernel_stats;

// Copies the source, and compiles nothing yet. It needs no runtime and no GPU: of the options, only
// the limits, the cache, the libraries, the dump and the log count.
SVM_API svm_error* svm_kernels_create(const svm_source* source, const svm_runtime_options* options,
                                      svm_kernels** kernels);

// Their launches must have ended, and no graph that captured one may run again.
SVM_API void svm_kernels_destroy(svm_kernels* kernels);

// The source as written, for an architecture such as 90, from the disk cache or else from NVRTC. It
// needs no GPU. The cache's key covers every file that the source includes.
SVM_API svm_error* svm_kernels_compile(svm_kernels* kernels, int32_t architecture, size_t entry,
                                       svm_cubin* cubin);

// Queues an entry on a CUstream, which may be capturing, in this thread's current context. It is
// compiled and loaded on first use. `arguments` point to the values, as for cuLaunchKernel.
//
// A launch that fits runs the kernel as written, and an empty grid runs nothing. A grid or a block
// that is too large is re-tiled, and the kernel sees the coordinates that it was given. Where that
// cannot be right, the error is SVM_ERROR_EXHAUSTED, and names the limit and the reason.
SVM_API svm_error* svm_kernels_launch(svm_kernels* kernels, size_t entry, const svm_launch* launch,
                                      void* const* arguments, size_t argument_count, void* stream);

SVM_API svm_error* svm_kernels_stats(const svm_kernels* kernels, svm_kernel_stats* stats);

// Whether a CUfunction of the current context can be launched like this. An excess is
// SVM_ERROR_EXHAUSTED. It changes nothing. Of the options, the limits and the driver count.
SVM_API svm_error* svm_launch_check(void* function, const svm_launch* launch,
                                    const svm_runtime_options* options);

// The kernel finds it contiguous, and aligned to 256 bytes.
typedef struct svm_op_tensor {
  svm_dtype dtype;
  int32_t rank;
  int64_t shape[32];
} svm_op_tensor;

enum { SVM_SCALAR = -1 };

// For one of the kernel's parameters.
typedef struct svm_op_argument {
  // The tensor whose address it gets, counting the operands and then the results, or SVM_SCALAR.
  int32_t tensor;
  union {
    int64_t integer;  // Of any width.
    float float32;
    double float64;
  } scalar;
} svm_op_argument;

// One call of an op. The callback fills in the results, the launch and the scalars. The arguments
// start as each operand, each result, and then scalars of 0.
typedef struct svm_op_call {
  size_t struct_size;
  const svm_op_tensor* operands;
  size_t operand_count;
  svm_op_tensor* results;
  size_t result_count;
  svm_op_argument* arguments;
  size_t argument_count;
  svm_launch* launch;
} svm_op_call;

// Called on the run's thread. Returns NULL, or a message that fails the run, and is copied at once.
typedef const char* (*svm_op_callback)(void* context, const svm_op_call* call);

// Lets a GPU's executor run `custom(operands..., name="NAME")` as this entry, which must write its
// results and nothing else. `context` must outlive the executor.
SVM_API svm_error* svm_executor_register_op(svm_executor* executor, const char* name,
                                            svm_kernels* kernels, size_t entry,
                                            svm_op_callback describe, void* context);

#ifdef __cplusplus
}
#endif

#endif  // SHAPEVM_SHAPEVM_H_
