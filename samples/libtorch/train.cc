// Trains a small classifier in float16 with LibTorch. One batch is louder than the others, and the
// sum of its squared features passes 65504.
//
//   make -C samples/libtorch && floatscope run -- samples/libtorch/train
//
// With --fixed the sum is taken in float32. --device NAME chooses the device; the default is cuda,
// where there is one.

#include <torch/cuda.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/sgd.h>
#include <torch/utils.h>

#include <cstdio>
#include <string_view>

namespace {

constexpr int64_t kBatch = 16;
constexpr int64_t kFeatures = 32;
constexpr int64_t kClasses = 4;

struct Classifier : torch::nn::Module {
  explicit Classifier(torch::ScalarType norm_type) : norm_type(norm_type) {}

  torch::Tensor Forward(const torch::Tensor& samples) {
    const torch::Tensor features = embed(samples).to(norm_type);
    const torch::Tensor squares = features.square();
    const torch::Tensor energy = squares.sum(1, /*keepdim=*/true);
    return head((features * energy.rsqrt()).to(samples.scalar_type()));
  }

  torch::ScalarType norm_type;
  torch::nn::Linear embed = register_module("embed", torch::nn::Linear(kFeatures, kFeatures));
  torch::nn::Linear head = register_module("head", torch::nn::Linear(kFeatures, kClasses));
};

void Train(bool fixed, torch::Device device) {
  torch::manual_seed(0);
  Classifier model(fixed ? torch::kFloat : torch::kHalf);
  model.to(device, torch::kHalf);
  torch::optim::SGD optimizer(model.parameters(), /*defaults=*/0.5);
  for (int step = 0; step < 12; ++step) {
    const torch::Tensor samples = torch::randn({kBatch, kFeatures}) * (step == 8 ? 100 : 10);
    const torch::Tensor labels = samples.narrow(1, 0, kClasses).argmax(1).to(device);
    const torch::Tensor logits = model.Forward(samples.to(device, torch::kHalf));
    const torch::Tensor loss = torch::cross_entropy_loss(logits.to(torch::kFloat), labels);
    optimizer.zero_grad();
    loss.backward();
    optimizer.step();
    std::printf("step %2d  loss %.4f\n", step, loss.item<double>());
  }
}

}  // namespace

int main(int argc, char** argv) {
  bool fixed = false;
  const char* device = torch::cuda::is_available() ? "cuda" : "cpu";
  for (int i = 1; i < argc; ++i) {
    const std::string_view word = argv[i];
    if (word == "--fixed") {
      fixed = true;
    } else if (word == "--device" && i + 1 < argc) {
      device = argv[++i];
    } else {
      std::fprintf(stderr, "usage: %s [--fixed] [--device NAME]\n", argv[0]);
      return 2;
    }
  }
  Train(fixed, torch::Device(device));
}
