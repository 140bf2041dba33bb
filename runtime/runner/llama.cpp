// Loads one GGUF file in llama.cpp, and gives it the methods that a .pte of the same task has.
//
//   runner MODEL THREADS cpu|vulkan decoder|embedder|normalized CONTEXT BATCH PROJECTOR|'' [STOP_TOKEN]...
//
//   forward(ids, mask)            an embedder's vector; masked tokens are another text in the same batch
//   forward(tokens, position)     a decoder's logits, after it has forgotten everything from `position` on
//   vision_encoder(pixels)        an image's embeddings, which `forward` takes in place of tokens
//   get_max_seq_len, get_max_context_len
//   get_eos_ids                   the STOP_TOKENs at which llama.cpp ends a reply or, without any, all at which it does
//   tokenize(bytes, is_framed)    with the file's own tokenizer
//   detokenize(tokens, shows_special)

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <map>
#include <optional>

#include <llama.h>

#include "projector.h"
#include "wire.h"

// Its successor is missing from all but the newest versions of llama.cpp, and a pin may be older.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace {

using Numbers = std::vector<int32_t>;

Numbers numbers(const wire::Request& request, size_t index) {
  if (index >= request.inputs.size() || request.inputs[index].type != wire::kLong) {
    wire::fail("`" + request.method + "` takes two tensors of integers");
  }
  const auto& bytes = request.inputs[index].bytes;
  const auto* first = reinterpret_cast<const int64_t*>(bytes.data());
  return Numbers(first, first + bytes.size() / sizeof *first);
}

// The rest of what it says would push the cause of a failure out of the report.
void log_errors(ggml_log_level level, const char* text, void*) {
  if (level == GGML_LOG_LEVEL_ERROR) std::fputs(text, stderr);
}

ggml_backend_dev_t vulkan_device() {
  const auto backend = ggml_backend_reg_by_name("Vulkan");
  if (!backend || ggml_backend_reg_dev_count(backend) == 0) wire::fail("", wire::kNoDevice);
  return ggml_backend_reg_dev_get(backend, 0);
}

// Calls one of the functions that answer a buffer that is too short with the length that they need, negated.
template <typename List, typename Fill>
List filled(Fill fill) {
  List list(1, 0);
  for (int attempt = 0; attempt < 2; attempt++) {
    const int32_t length = fill(list.data(), list.size());
    list.resize(std::abs(length));
    if (length >= 0) return list;
  }
  wire::fail("the tokenizer asks for ever more room");
}

class Model {
 public:
  Model(int argc, char** argv) : task_(argv[4]), length_(std::atoi(argv[5])), batch_(std::atoi(argv[6])) {
    ggml_backend_dev_t devices[] = {std::string(argv[3]) == "vulkan" ? vulkan_device() : nullptr, nullptr};
    auto loading = llama_model_default_params();
    loading.devices = devices;
    loading.n_gpu_layers = devices[0] ? 999 : 0;
    if (!(model_ = llama_model_load_from_file(argv[1], loading))) wire::fail("cannot load the model");
    vocabulary_ = llama_model_get_vocab(model_);

    // Whatever is not set here stays as an app would find it.
    auto settings = llama_context_default_params();
    settings.n_threads = settings.n_threads_batch = std::atoi(argv[2]);
    settings.n_ctx = length_;
    settings.n_batch = settings.n_ubatch = batch_;
    if (task_ != "decoder") {
      settings.embeddings = settings.kv_unified = true;
      settings.n_seq_max = 2;
    }
    if (!(context_ = llama_init_from_model(model_, settings))) wire::fail("cannot make a context for the model");

    if (*argv[7]) projector_.emplace(argv[7], model_, settings.n_threads, log_errors);
    std::transform(argv + 8, argv + argc, std::back_inserter(stop_tokens_), std::atoi);
  }

  void forward(const wire::Request& request, wire::Clock::time_point started) {
    auto row = task_ == "decoder" ? predict(request) : embed(numbers(request, 0), numbers(request, 1));
    wire::begin_reply(started, 1);
    wire::reply_tensor(wire::kFloat, {1, static_cast<int64_t>(row.size())}, row.data(), row.size() * sizeof row[0]);
  }

  void look(const wire::Request& request, wire::Clock::time_point started) {
    if (!projector_) wire::fail("the model has no image projector");
    const auto rows = projector_->encode(request.inputs.at(0));
    const int64_t width = llama_model_n_embd_inp(model_), count = rows.size() / width;
    wire::begin_reply(started, 1);
    wire::reply_tensor(wire::kFloat, {1, count, width}, rows.data(), rows.size() * sizeof rows[0]);
  }

  Numbers tokenize(const Numbers& bytes, bool is_framed) const {
    const std::string text(bytes.begin(), bytes.end());
    return filled<Numbers>([&](llama_token* tokens, int32_t room) {
      return llama_tokenize(vocabulary_, text.data(), text.size(), tokens, room, is_framed, true);
    });
  }

  std::string detokenize(const Numbers& tokens, bool shows_special) const {
    return filled<std::string>([&](char* text, int32_t room) {
      return llama_detokenize(vocabulary_, tokens.data(), tokens.size(), text, room, false, shows_special);
    });
  }

  std::map<std::string, Numbers> constants() const {
    Numbers endings;
    for (llama_token token = 0; token < llama_vocab_n_tokens(vocabulary_); token++) {
      const bool is_asked = stop_tokens_.empty() || std::count(stop_tokens_.begin(), stop_tokens_.end(), token);
      if (is_asked && llama_vocab_is_eog(vocabulary_, token)) endings.push_back(token);
    }
    return {{"get_max_seq_len", {batch_}}, {"get_max_context_len", {length_}}, {"get_eos_ids", endings}};
  }

 private:
  std::vector<float> predict(const wire::Request& request) {
    // The caller counts tokens, and an image may take fewer positions than it has tokens.
    const auto first = numbers(request, 1).at(0);
    if (first < image_end_) image_end_ = spared_ = 0;
    const llama_pos start = first - spared_;
    if (!llama_memory_seq_rm(llama_get_memory(context_), 0, start, -1)) wire::fail("cannot rewind the model's memory");

    if (auto part = request.inputs.at(0); part.type == wire::kFloat && projector_) {
      const auto end = projector_->read(part, context_, start, batch_);
      image_end_ = first + part.shape.at(1);
      spared_ = image_end_ - end;
      // No prompt ends in an image, so llama.cpp computes nothing after one.
      return std::vector<float>(llama_vocab_n_tokens(vocabulary_));
    }
    auto tokens = numbers(request, 0);
    const Numbers sequences(tokens.size(), 0);
    decode(std::move(tokens), sequences, start);
    const float* logits = llama_get_logits_ith(context_, -1);
    if (!logits) wire::fail("the model gives no logits");
    return {logits, logits + llama_vocab_n_tokens(vocabulary_)};
  }

  std::vector<float> embed(Numbers tokens, Numbers sequences) {
    for (auto& sequence : sequences) sequence = !sequence;
    if (const auto memory = llama_get_memory(context_)) llama_memory_clear(memory, true);
    decode(std::move(tokens), std::move(sequences), 0);
    const float* pooled = llama_get_embeddings_seq(context_, 0);
    if (!pooled) wire::fail("the model pools no embedding");
    std::vector<float> row(pooled, pooled + llama_model_n_embd_out(model_));
    if (task_ == "normalized") {
      double squares = 0;
      for (const double value : row) squares += value * value;
      for (auto& value : row) value /= std::max(std::sqrt(squares), 1e-12);
    }
    return row;
  }

  // Each of the two sequences counts its own positions.
  void decode(Numbers tokens, Numbers sequences, llama_pos start) {
    const int32_t count = tokens.size();
    if (count == 0 || count > batch_ || sequences.size() != tokens.size()) {
      wire::fail("a call takes 1 to " + std::to_string(batch_) + " tokens");
    }
    llama_pos next[] = {start, start};
    Numbers positions, ones(count, 1);
    std::vector<llama_seq_id*> owners;
    for (auto& sequence : sequences) {
      positions.push_back(next[sequence]++);
      owners.push_back(&sequence);
    }
    std::vector<int8_t> is_output(count, task_ != "decoder");
    is_output.back() = true;
    const llama_batch batch{
        count, tokens.data(), nullptr, positions.data(), ones.data(), owners.data(), is_output.data()};
    if (const auto status = llama_decode(context_, batch)) wire::fail("llama_decode gives " + std::to_string(status));
  }

  const std::string task_;
  const int32_t length_, batch_;
  Numbers stop_tokens_;
  llama_model* model_;
  const llama_vocab* vocabulary_;
  llama_context* context_;
  std::optional<Projector> projector_;
  // The token after the last image, and by how much positions lag behind tokens from there on.
  int32_t image_end_ = 0, spared_ = 0;
};

void reply(wire::Clock::time_point started, const Numbers& values) {
  wire::begin_reply(started, values.size());
  for (const auto value : values) wire::reply_int(value);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 8) wire::fail("usage: runner MODEL THREADS DEVICE TASK CONTEXT BATCH PROJECTOR [STOP_TOKEN]...");
  wire::connect();
  llama_log_set(log_errors, nullptr);
  // A build may keep its backends as modules. Only those among its own libraries were audited.
  const auto libraries = std::filesystem::path(argv[0]).replace_filename("lib");
  if (ggml_backend_reg_count() == 0) ggml_backend_load_all_from_path(libraries.c_str());
  llama_backend_init();

  auto started = wire::Clock::now();
  Model model(argc, argv);
  const auto constants = model.constants();
  wire::begin_reply(started, 4 + constants.size());
  for (const auto* name : {"forward", "vision_encoder", "tokenize", "detokenize"}) wire::reply_string(name);
  for (const auto& [name, values] : constants) wire::reply_string(name);

  for (;;) {
    const auto request = wire::next_request();
    started = wire::Clock::now();
    if (request.method == "forward") {
      model.forward(request, started);
    } else if (request.method == "vision_encoder") {
      model.look(request, started);
    } else if (request.method == "tokenize") {
      reply(started, model.tokenize(numbers(request, 0), numbers(request, 1).at(0)));
    } else if (request.method == "detokenize") {
      const auto text = model.detokenize(numbers(request, 0), numbers(request, 1).at(0));
      wire::begin_reply(started, 1);
      wire::reply_string(text);
    } else {
      reply(started, constants.at(request.method));
    }
  }
}
