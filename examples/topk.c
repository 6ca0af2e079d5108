// Finds the three largest numbers in each row, on the GPU if there is one.
//   cc examples/topk.c -Iinclude -Lbuild -lshapevm -Wl,-rpath,build -o topk && ./topk
#include <shapevm/shapevm.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// A .bc or .onnx file goes through svm_module_load_file instead.
static const char kProgram[] =
    "func main(x: f32[rows, n]) -> (values: f32[rows, 3], indices: i64[rows, 3]) {\n"
    "  values, indices = topk(x, 3, axis=-1)\n"
    "  return values, indices\n"
    "}\n";

static void Check(svm_error* error) {
  if (error == NULL) return;
  fprintf(stderr, "error: %s\n", svm_error_message(error));
  svm_error_destroy(error);
  exit(EXIT_FAILURE);
}

int main(void) {
  svm_runtime* runtime;
  svm_module* module;
  const svm_function* function;
  svm_executor* executor;
  Check(svm_runtime_create(NULL, &runtime));
  Check(svm_module_load_memory(kProgram, strlen(kProgram), NULL, &module));
  Check(svm_module_find_function(module, "main", &function));
  Check(svm_executor_create(runtime, module, NULL, &executor));

  float numbers[2][6] = {{3, 1, 4, 1, 5, 9}, {2, 6, 5, 3, 5, 8}};
  const int64_t shape[] = {2, 6};
  const svm_view view = {
      .struct_size = sizeof view, .data = numbers, .dtype = SVM_FLOAT32, .rank = 2, .shape = shape};
  svm_tensor* x;
  Check(svm_tensor_wrap(&view, NULL, NULL, &x));

  const svm_tensor* inputs[] = {x};
  svm_tensor* outputs[] = {NULL, NULL};  // The library allocates these, on the host.
  Check(svm_executor_run(executor, function, inputs, 1, outputs, 2, NULL));

  const float* values = svm_tensor_view(outputs[0])->data;
  const int64_t* indices = svm_tensor_view(outputs[1])->data;
  printf("on %s\n", svm_runtime_device(runtime)->name);
  for (int row = 0; row < 2; ++row) {
    printf("row %d:", row);
    for (int i = 3 * row; i < 3 * row + 3; ++i) printf(" %g at %d", values[i], (int)indices[i]);
    printf("\n");
  }

  svm_tensor_destroy(outputs[0]);
  svm_tensor_destroy(outputs[1]);
  svm_tensor_destroy(x);
  svm_executor_destroy(executor);
  svm_module_destroy(module);
  svm_runtime_destroy(runtime);
  return EXIT_SUCCESS;
}
