//! The forms of each operator that are refused, as the manual lists them.

pub fn refused(operator: &str) -> &'static str {
    match operator {
        "Attention" => "`softcap` together with a mask, and `is_causal` together with `nonpad_kv_seqlen`",
        "BatchNormalization" | "Dropout" => "Training",
        "Cast" | "Constant" => "Strings, complex numbers, sparse tensors, and types of 4 bits or 8-bit floats",
        "Conv" | "ConvTranspose" => "More than 3 axes, and a filter whose shape varies",
        "DFT" | "STFT" => "A length that varies or is over 4,096, and an inverse of one side",
        "GRU" | "LSTM" | "RNN" => "`input_forget`, and activations other than Sigmoid, Tanh and Relu",
        "GridSample" => "`cubic` with `border`",
        "If" => "Branches of different shapes, unless the condition follows from constants and sizes",
        "Loop" => "More than 4,096 rounds, a count that varies, and scan outputs if the condition varies",
        "LpNormalization" => "`p` other than 1 and 2",
        "MaxPool" => "`storage_order` = 1",
        "MaxUnpool" => "An `output_shape` other than the one that it infers",
        "NonMaxSuppression" => "A `max_output_boxes_per_class` that is not constant or a size",
        "QuantizeLinear" | "com.microsoft.QuantizeLinear" => "Types other than int8 and uint8",
        "Resize" | "Upsample" => {
            "`tf_crop_and_resize`, interpolated integers, scales that follow from values, and `align_corners` with a scale that gives no \
             whole size"
        }
        "Scan" => "Opset 8, and a length that varies or is over 4,096",
        "ScatterElements" | "ScatterND" => "`reduction` other than `add`",
        "SequenceAt" | "SequenceErase" | "SequenceInsert" => "A position that is not constant",
        "SplitToSequence" => "A number of parts that varies",
        "com.microsoft.Attention" | "com.microsoft.MultiHeadAttention" => {
            "A past, rotary embedding, packed inputs, and masks other than `[batch, keys]` and lengths"
        }
        "com.microsoft.FusedMatMul" => "`transBatchA` and `transBatchB`",
        _ => "",
    }
}
