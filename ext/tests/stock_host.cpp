// A C++ program on a stock ONNX Runtime, with no Python: stock_host LIBRARY MODEL.
// The model is one ai.opwright CDist from "a" and "b" to "y".

#include <onnxruntime_cxx_api.h>

#include <cstdio>
#include <filesystem>

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const Ort::Env environment;
  Ort::SessionOptions options;
  options.RegisterCustomOpsLibrary(std::filesystem::path(argv[1]).c_str());
  Ort::Session session(environment, std::filesystem::path(argv[2]).c_str(), options);

  float a[] = {8192, 8192}, b[] = {8193, 8192};
  const int64_t shape[] = {1, 2};
  const auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  const Ort::Value inputs[] = {Ort::Value::CreateTensor<float>(memory, a, 2, shape, 2),
                               Ort::Value::CreateTensor<float>(memory, b, 2, shape, 2)};
  const char *input_names[] = {"a", "b"}, *output_name = "y";
  const float distance =
      *session.Run({}, input_names, inputs, 2, &output_name, 1)[0].GetTensorData<float>();
  std::printf("ONNX Runtime %s with opwright: %g\n", Ort::GetVersionString().c_str(), distance);
  return distance == 1 ? 0 : 1;
}
