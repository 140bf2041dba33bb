// A model's image projector, run by llama.cpp's `mtmd` library as an app would run it.

#pragma once

#include <llama.h>

#include "wire.h"

#ifdef WITH_MTMD

#include <mtmd-helper.h>
#include <mtmd.h>

class Projector {
 public:
  Projector(const char* file, const llama_model* model, int threads, ggml_log_callback log)
      : width_(llama_model_n_embd_inp(model)) {
    mtmd_helper_log_set(log, nullptr);
    auto settings = mtmd_context_params_default();
    settings.use_gpu = settings.warmup = settings.print_timings = false;
    settings.n_threads = threads;
    // The caller has brought the image to its size, and it must not be enlarged again.
    settings.image_min_tokens = 1;
    if (!(context_ = mtmd_init_from_file(file, model, settings))) wire::fail("cannot load the image projector");
  }

  // From f32[1, 3, height, width], 0 to 255, to a row for each of the image's tokens.
  std::vector<float> encode(const wire::Tensor& pixels) {
    const auto* planes = reinterpret_cast<const float*>(pixels.bytes.data());
    const size_t height = pixels.shape.at(2), width = pixels.shape.at(3), area = height * width;
    std::vector<unsigned char> colours(3 * area);
    for (size_t i = 0; i < colours.size(); i++) colours[i] = planes[i % 3 * area + i / 3];
    const mtmd::bitmap_ptr bitmap(mtmd_bitmap_init(width, height, colours.data()));

    const mtmd_bitmap* bitmaps[] = {bitmap.get()};
    const std::string marker = mtmd_default_marker();
    const mtmd_input_text text{marker.c_str(), marker.size(), false, true};
    chunks_.reset(mtmd_input_chunks_init());
    if (mtmd_tokenize(context_, chunks_.get(), &text, bitmaps, 1)) wire::fail("cannot prepare the image");
    // The other chunks are the marks around it, which the prompt has already.
    image_ = nullptr;
    for (size_t i = 0; i < mtmd_input_chunks_size(chunks_.get()); i++) {
      const auto* chunk = mtmd_input_chunks_get(chunks_.get(), i);
      if (mtmd_input_chunk_get_type(chunk) == MTMD_INPUT_CHUNK_TYPE_IMAGE) image_ = chunk;
    }
    if (!image_ || mtmd_encode_chunk(context_, image_)) wire::fail("cannot encode the image");
    const float* rows = mtmd_get_output_embd(context_);
    return {rows, rows + size()};
  }

  // Has the model read the embeddings of the last image, and returns the position after them.
  llama_pos read(wire::Tensor& rows, llama_context* model, llama_pos start, int32_t batch) {
    if (!image_ || rows.bytes.size() != size() * sizeof(float)) wire::fail("these are not the last image's embeddings");
    auto* values = reinterpret_cast<float*>(rows.bytes.data());
    llama_pos end;
    if (mtmd_helper_decode_image_chunk(context_, model, image_, values, start, 0, batch, &end, nullptr, nullptr)) {
      wire::fail("the model cannot read the image");
    }
    return end;
  }

 private:
  size_t size() const { return mtmd_input_chunk_get_n_tokens(image_) * width_; }

  const size_t width_;
  mtmd_context* context_;
  mtmd::input_chunks_ptr chunks_;
  const mtmd_input_chunk* image_ = nullptr;
};

#else

struct Projector {
  Projector(const char*, const llama_model*, int, ggml_log_callback) {
    wire::fail("images need libmtmd and its headers in the build of llama.cpp, as of ggml 1.0.0", wire::kBadLibrary);
  }
  std::vector<float> encode(const wire::Tensor&) { return {}; }
  llama_pos read(wire::Tensor&, llama_context*, llama_pos start, int32_t) { return start; }
};

#endif
