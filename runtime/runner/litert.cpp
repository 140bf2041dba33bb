// Loads one .litertlm file in LiteRT-LM, through its C API. That takes texts, and gives scores and texts: no logits.
//
//   runner MODEL THREADS LIBRARY cpu|gpu CONTEXT
//
//   get_start_token, get_eos_ids, get_max_context_len
//   tokenize(text)
//   read(position, text...)       prefills each text, tokenized apart, after the session's first `position` tokens;
//                                 at 0 a session begins, with the file's start token
//   score(position, text...)      the log-probabilities of each text's tokens, if it followed what was just read
//   predict(position)             the likeliest token after that, as text
//   converse(history, context, template)    begins a conversation; each is JSON or Jinja, or empty
//   render(message)               the text that the conversation would read for it
//   send(message, limit)          begins a reply
//   listen()                      its next piece, or at its end an error, which may be empty, and all tokens so far

#include <dlfcn.h>

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <optional>

#include "wire.h"

// From gpu_probe.cpp.
extern "C" uint64_t probed_dispatches();

namespace {

using Handle = void*;
using Numbers = std::vector<int64_t>;
using Texts = std::vector<std::string>;

constexpr int kApiVersion = 1, kLogErrors = 4, kGreedy = 3, kTextInput = 0, kSpelledToken = 0;

Handle library;

// The wheel has no header, so a function's type is that of its arguments.
template <typename Result, typename... Arguments>
Result invoke(const std::string& name, Arguments... arguments) {
  const auto function = dlsym(library, ("litert_lm_" + name).c_str());
  if (!function) wire::fail("it has no litert_lm_" + name, wire::kBadLibrary);
  return reinterpret_cast<Result (*)(Arguments...)>(function)(arguments...);
}

template <typename... Arguments>
void call(const std::string& name, Arguments... arguments) {
  if (invoke<int>(name, arguments...) == 0) return;
  const char* cause = invoke<const char*>("get_last_error_message");
  wire::fail(name + ": " + (cause ? cause : "it failed"));
}

// For a function whose last argument takes its result.
template <typename Result = Handle, typename... Arguments>
Result get(const std::string& name, Arguments... arguments) {
  Result result{};
  call(name, arguments..., &result);
  return result;
}

template <typename... Arguments>
std::string get_text(const std::string& name, Arguments... arguments) {
  const char* text = get<const char*>(name, arguments...);
  return text ? text : "";
}

// An object of the library's, which is deleted with this one.
class Owned {
 public:
  template <typename... Arguments>
  Owned(const char* kind, const std::string& maker, Arguments... arguments)
      : kind_(kind), handle_(get(maker, arguments...)) {}
  Owned(const Owned&) = delete;
  ~Owned() {
    if (handle_) invoke<void>(kind_ + "_delete", handle_);
  }
  Handle operator*() const { return handle_; }

 private:
  const std::string kind_;
  const Handle handle_;
};

// What the library's own thread streams.
class Stream {
 public:
  struct Chunk {
    std::string text;
    bool is_end;
  };

  static void push(void* self, Handle chunk) {
    auto& stream = *static_cast<Stream*>(self);
    const auto error = get_text("stream_chunk_get_error", chunk);
    const auto text = error.empty() ? get_text("stream_chunk_get_text", chunk) : "";
    const std::lock_guard lock(stream.mutex_);
    if (!text.empty()) stream.chunks_.push_back({text, false});
    if (!error.empty() || get<bool>("stream_chunk_is_final", chunk)) stream.chunks_.push_back({error, true});
    stream.arrival_.notify_one();
  }

  Chunk pop() {
    std::unique_lock lock(mutex_);
    arrival_.wait(lock, [this] { return !chunks_.empty(); });
    const auto chunk = chunks_.front();
    chunks_.pop_front();
    return chunk;
  }

 private:
  std::mutex mutex_;
  std::condition_variable arrival_;
  std::deque<Chunk> chunks_;
};

class Engine {
 public:
  // Whatever is not set here stays as an app would find it.
  Engine(const char* model, int threads, bool is_on_gpu) {
    const char* backend = is_on_gpu ? "gpu" : "cpu";
    const Owned settings("engine_settings", "engine_settings_create", model, backend, nullptr, nullptr);
    // It would otherwise leave its packed weights beside the file.
    call("engine_settings_set_cache_dir", *settings, ":nocache");
    if (!is_on_gpu) call("engine_settings_set_num_threads", *settings, threads);
    if (invoke<int>("engine_create", *settings, &engine_) != 0) {
      const bool lacks_device = is_on_gpu && !*probed_gpu();
      wire::fail(invoke<const char*>("get_last_error_message"), lacks_device ? wire::kNoDevice : wire::kRefused);
    }
  }

  std::map<std::string, Numbers> constants(int64_t context) const {
    const Owned start("token_union", "engine_get_start_token", engine_);
    const Owned stops("token_unions", "engine_get_stop_tokens", engine_);
    Numbers endings;
    for (size_t index = 0; *stops && index < get<size_t>("token_unions_get_num_tokens", *stops); index++) {
      const auto ending = ids(get("token_unions_get_token_at", *stops, index));
      if (ending.size() == 1) endings.push_back(ending[0]);
    }
    return {{"get_start_token", ids(*start)}, {"get_eos_ids", endings}, {"get_max_context_len", {context}}};
  }

  Numbers tokenize(const std::string& text) const {
    const Owned result("tokenize_result", "engine_tokenize", engine_, text.c_str());
    const auto count = get<size_t>("tokenize_result_get_num_tokens", *result);
    const int* first = count ? get<const int*>("tokenize_result_get_tokens", *result) : nullptr;
    return Numbers(first, first + count);
  }

  void begin() {
    const Owned config("session_config", "session_config_create");
    start_over(*config);
    call("session_config_set_apply_prompt_template", *config, false);
    call("session_config_set_max_output_tokens", *config, 1);
    session_.emplace("session", "engine_create_session", engine_, *config);
  }

  void read(int position, const Texts& texts) {
    if (position > 0) rewind(position);
    std::deque<Owned> inputs;
    std::vector<Handle> handles;
    for (const auto& text : texts) {
      handles.push_back(*inputs.emplace_back("input_data", "input_data_create", kTextInput, text.data(), text.size()));
    }
    call("session_run_prefill", *session_.value(), handles.data(), handles.size());
  }

  // Wherever the session stands, it goes on from the last token that was prefilled.
  std::vector<float> score(int position, const Texts& texts) {
    std::vector<float> scores;
    for (const auto& text : texts) {
      if (!scores.empty()) rewind(position);
      const char* target = text.c_str();
      const Owned result("responses", "session_run_text_scoring", *session_.value(), &target, size_t{1}, false);
      const float* first = get<const float*>("responses_get_token_scores_at", *result, size_t{0});
      scores.insert(scores.end(), first, first + get<size_t>("responses_get_num_token_scores_at", *result, size_t{0}));
    }
    return scores;
  }

  std::string predict(int position) {
    rewind(position);
    const Owned result("responses", "session_run_decode", *session_.value());
    return get_text("responses_get_response_text_at", *result, size_t{0});
  }

  void converse(const Texts& texts) {
    const Owned session("session_config", "session_config_create");
    const Owned config("conversation_config", "conversation_config_create");
    start_over(*session);
    call("conversation_config_set_session_config", *config, *session);
    const Texts settings{"messages", "extra_context", "prompt_template"};
    for (size_t at = 0; at < settings.size(); at++) {
      if (!texts.at(at).empty()) call("conversation_config_set_" + settings[at], *config, texts[at].c_str());
    }
    conversation_.emplace("conversation", "conversation_create", engine_, *config);
  }

  std::string render(const std::string& message) const {
    return get_text("conversation_render_message_to_string", *conversation_.value(), message.c_str());
  }

  void send(const std::string& message, int limit) {
    const Owned options("conversation_optional_args", "conversation_optional_args_create");
    call("conversation_optional_args_set_max_output_tokens", *options, limit);
    const Handle conversation = *conversation_.value();
    call("conversation_send_message_stream", conversation, message.c_str(), "{}", *options, &Stream::push, &stream_);
  }

  void listen(wire::Clock::time_point started) {
    const auto chunk = stream_.pop();
    wire::begin_reply(started, 1 + chunk.is_end);
    wire::reply_string(chunk.text);
    if (!chunk.is_end) return;
    invoke<int>("conversation_wait_until_done", *conversation_.value());
    wire::reply_int(get<size_t>("conversation_get_token_count", *conversation_.value()));
  }

 private:
  Numbers ids(Handle token) const {
    if (!token) return {};
    const bool is_spelled = get<int>("token_union_get_type", token) == kSpelledToken;
    if (is_spelled) return tokenize(get_text("token_union_get_string", token));
    const int* first = nullptr;
    const auto count = get<size_t>("token_union_get_ids", token, &first);
    return Numbers(first, first + count);
  }

  // Each session has a cache of its own, so only one is kept. The next one decodes greedily.
  void start_over(Handle config) {
    session_.reset();
    conversation_.reset();
    const Owned sampler("sampler_params", "sampler_params_create", kGreedy);
    call("sampler_params_set_top_k", *sampler, 1);
    call("sampler_params_set_top_p", *sampler, 1.0f);
    call("sampler_params_set_temperature", *sampler, 1.0f);
    call("session_config_set_sampler_params", config, *sampler);
  }

  void rewind(int position) { call("session_rewind_to_step", *session_.value(), position); }

  Handle engine_;
  std::optional<Owned> session_, conversation_;
  Stream stream_;
};

void open_library(const char* path) {
  if (!(library = dlopen(path, RTLD_NOW))) wire::fail(dlerror(), wire::kBadLibrary);
  int major = 0, minor = 0, patch = 0;
  call("get_api_version", &major, &minor, &patch);
  if (major != kApiVersion) wire::fail("its C API is of version " + std::to_string(major), wire::kBadLibrary);
  call("set_min_log_level", kLogErrors);
}

// A library may open a device, and still compute on the CPU.
void require_work_on_gpu(Engine& engine) {
  engine.begin();
  engine.read(0, {"a"});
  const auto before = probed_dispatches();
  engine.score(0, {"a"});
  if (probed_dispatches() == before) wire::fail("", wire::kNoDevice);
}

void reply(wire::Clock::time_point started, const Numbers& values) {
  wire::begin_reply(started, values.size());
  for (const auto value : values) wire::reply_int(value);
}

void reply(wire::Clock::time_point started, const Texts& values) {
  wire::begin_reply(started, values.size());
  for (const auto& value : values) wire::reply_string(value);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 6) wire::fail("usage: runner MODEL THREADS LIBRARY cpu|gpu CONTEXT");
  wire::connect();
  open_library(argv[3]);
  const bool is_on_gpu = std::string(argv[4]) == "gpu";

  auto started = wire::Clock::now();
  Engine engine(argv[1], std::atoi(argv[2]), is_on_gpu);
  const auto constants = engine.constants(std::atoll(argv[5]));
  Texts methods{"tokenize", "read", "score", "predict", "converse", "render", "send", "listen"};
  for (const auto& [name, values] : constants) methods.push_back(name);
  if (is_on_gpu) require_work_on_gpu(engine);
  reply(started, methods);

  for (;;) {
    const auto request = wire::next_request();
    const auto& method = request.method;
    // A text comes as a row of its bytes, and a number as a tensor of one dimension.
    Texts texts;
    int number = 0;
    for (const auto& input : request.inputs) {
      const auto* first = reinterpret_cast<const int64_t*>(input.bytes.data());
      if (input.shape.size() == 1) number = *first;
      if (input.shape.size() == 2) texts.emplace_back(first, first + input.shape[1]);
    }
    if (method == "read" && number == 0) engine.begin();

    started = wire::Clock::now();
    if (method == "tokenize") {
      reply(started, engine.tokenize(texts.at(0)));
    } else if (method == "score") {
      const auto scores = engine.score(number, texts);
      wire::begin_reply(started, 1);
      const int64_t count = scores.size();
      wire::reply_tensor(wire::kFloat, {1, count}, scores.data(), count * sizeof(float));
    } else if (method == "predict") {
      reply(started, Texts{engine.predict(number)});
    } else if (method == "render") {
      reply(started, Texts{engine.render(texts.at(0))});
    } else if (method == "listen") {
      engine.listen(started);
    } else if (constants.count(method)) {
      reply(started, constants.at(method));
    } else {
      if (method == "read") engine.read(number, texts);
      if (method == "converse") engine.converse(texts);
      if (method == "send") engine.send(texts.at(0), number);
      wire::begin_reply(started, 0);
    }
  }
}
