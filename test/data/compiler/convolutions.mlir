// Dense convolutions at awkward shapes. `n` changes the spatial extents.

kix.problem @padded_3x3 version 1 axes(n = 13, outputs = 70) {
  %x = kix.input f32[2, 19, 9, n] normal(0, 1)
  %w = kix.parameter "w" f32[outputs, 19, 3, 3] normal(0, 0.1)
  %b = kix.parameter "b" f32[outputs] normal(0, 1)
  %sums = kix.conv(%x, %w, %b, padding = 1)
  %y = kix.elementwise relu(%sums)
  kix.output %y
}

kix.problem @few_channels_3d version 1 axes(n = 13) {
  %x = kix.input f32[2, 3, 7, 8, n] normal(0, 1)
  %w = kix.parameter "w" f32[13, 3, 3, 2, 3] normal(0, 0.1)
  %y = kix.conv(%x, %w, padding = [1, 1, 0])
  kix.output %y
}

kix.problem @strided_dilated_groups version 1 axes(n = 13) {
  %x = kix.input f32[2, 18, 14, n + 8] normal(0, 1)
  %w = kix.parameter "w" f32[42, 9, 3, 4] normal(0, 0.1)
  %b = kix.parameter "b" f32[42] normal(0, 1)
  %y = kix.conv(%x, %w, %b, stride = [2, 3], dilation = [3, 2], padding = [2, 1], groups = 2)
  kix.output %y
}

kix.problem @transposed_3d version 1 axes(n = 13) {
  %x = kix.input f32[1, 9, 3, 4, n] normal(0, 1)
  %w = kix.parameter "w" f32[9, 17, 3, 3, 3] normal(0, 0.1)
  %b = kix.parameter "b" f32[17] normal(0, 1)
  %y = kix.conv_transpose(%x, %w, %b, stride = 2, padding = 1)
  kix.output %y
}

kix.problem @transposed_with_gaps version 1 axes(n = 13) {
  %x = kix.input f32[2, 6, 4, n] normal(0, 1)
  %w = kix.parameter "w" f32[6, 5, 3, 2] normal(0, 0.1)
  %y = kix.conv_transpose(%x, %w, stride = [2, 5], dilation = [2, 3], padding = [1, 2],
      output_padding = [1, 3], groups = 2)
  kix.output %y
}

kix.problem @transposed_1d version 1 axes(n = 13) {
  %x = kix.input f32[1, 10, 9 * n] normal(0, 1)
  %w = kix.parameter "w" f32[10, 11, 5] normal(0, 0.1)
  %y = kix.conv_transpose(%x, %w, dilation = 3, padding = 2)
  kix.output %y
}

// The prologue is not finite at the zero that a read gives outside its tensor.
kix.problem @prologue_and_residual version 1 axes(n = 13) {
  %x = kix.input f32[2, 5, 7, n] uniform(0.5, 1)
  %scale = kix.parameter "scale" f32[5, 1, 1] uniform(0.5, 1)
  %w = kix.parameter "w" f32[5, 5, 3, 3] normal(0, 0.1)
  %inverse = kix.elementwise div(%scale, %x)
  %sums = kix.conv(%inverse, %w, padding = 1)
  %y = kix.elementwise add(%sums, %x)
  kix.output %y, %sums
}

kix.problem @bf16 version 1 axes(n = 13) {
  %x = kix.input bf16[2, 20, 6, n + 1] normal(0, 1)
  %w = kix.parameter "w" bf16[24, 20, 3, 3] normal(0, 0.1)
  %b = kix.parameter "b" bf16[24] normal(0, 1)
  %y = kix.conv(%x, %w, %b, padding = 1)
  kix.output %y
}

kix.problem @f16_transposed version 1 axes(n = 13) {
  %x = kix.input f16[2, 7, 3, n] normal(0, 1)
  %w = kix.parameter "w" f16[7, 9, 4, 4] normal(0, 0.1)
  %y = kix.conv_transpose(%x, %w, stride = 2, padding = 1)
  kix.output %y
}

kix.problem @max_pooled version 1 axes(n = 13) {
  %x = kix.input f32[2, 9, 11, n + 2] normal(0, 1)
  %w = kix.parameter "w" f32[20, 9, 3, 3] normal(0, 0.1)
  %b = kix.parameter "b" f32[20] normal(0, 1)
  %sums = kix.conv(%x, %w, %b)
  %active = kix.elementwise tanh(%sums)
  %pooled = kix.pool max(%active, window = [2, 3])
  %y = kix.elementwise sigmoid(%pooled)
  kix.output %y
}

kix.problem @pooled_3d version 1 axes(n = 13) {
  %x = kix.input f32[1, 4, 5, 6, n] normal(0, 1)
  %w = kix.parameter "w" f32[12, 4, 3, 3, 3] normal(0, 0.1)
  %sums = kix.conv(%x, %w, padding = 1)
  %y = kix.pool max(%sums, window = 2)
  kix.output %y
}

kix.problem @transposed_and_pooled version 1 axes(n = 13) {
  %x = kix.input f32[2, 3, 3, 5, n] normal(0, 1)
  %w = kix.parameter "w" f32[3, 6, 3, 3, 3] normal(0, 0.1)
  %sums = kix.conv_transpose(%x, %w, stride = 2, padding = 1)
  %y = kix.pool avg(%sums, window = [2, 4, 2])
  kix.output %y
}

kix.problem @softmax_over_channels version 1 axes(n = 13) {
  %x = kix.input f32[2, 5, 6, n] normal(0, 1)
  %w = kix.parameter "w" f32[5, 70, 4, 4] normal(0, 0.3)
  %b = kix.parameter "b" f32[70] normal(0, 1)
  %sums = kix.conv_transpose(%x, %w, %b, stride = 2, padding = 1)
  %y = kix.softmax(%sums, axis = 1)
  kix.output %y
}

kix.problem @least_channel version 1 axes(n = 13) {
  %x = kix.input f32[2, 3, 5, 9, n] normal(0, 1)
  %w = kix.parameter "w" f32[11, 3, 3, 3, 3] normal(0, 0.1)
  %b = kix.parameter "b" f32[11] uniform(2, 3)
  %sums = kix.conv(%x, %w, %b)
  %y = kix.reduction min(%sums, axes = 1)
  kix.output %y
}

kix.problem @normalised version 1 axes(n = 13) {
  %x = kix.input f32[3, 8, 10, n] normal(0, 1)
  %w = kix.parameter "w" f32[24, 8, 3, 3] normal(0, 0.1)
  %b = kix.parameter "b" f32[24] normal(0, 9)
  %sums = kix.conv(%x, %w, %b, padding = 1)
  %mean = kix.reduction mean(%sums, axes = [0, 2, 3], keepdim = true)
  %spread = kix.reduction var(%sums, axes = [0, 2, 3], keepdim = true)
  %centred = kix.elementwise sub(%sums, %mean)
  %y = kix.elementwise div(%centred, %spread)
  kix.output %y
}

kix.problem @pooled_globally version 1 axes(n = 13) {
  %x = kix.input f32[3, 6, 5, n] normal(0, 1)
  %w = kix.parameter "w" f32[6, 18, 3, 3] normal(0, 0.1)
  %sums = kix.conv_transpose(%x, %w, stride = 2)
  %active = kix.elementwise relu(%sums)
  %y = kix.reduction mean(%active, axes = [2, 3])
  kix.output %y
}

// Far outside f16's range, and each stage is larger than the last, so its scale changes.
kix.problem @growing_channels version 1 axes(n = 13) {
  %x = kix.input f32[1, 72, 4, n] normal(0, 1e-20)
  %w = kix.parameter "w" f32[9, 72, 3, 3] normal(0, 1e12)
  %exponents = kix.iota(length = 72, dtype = f32)
  %eighths = kix.elementwise mul(%exponents, 0.125)
  %powers = kix.elementwise exp2(%eighths)
  %factors = kix.reshape(%powers, shape = [72, 1, 1])
  %grown = kix.elementwise mul(%x, %factors)
  %y = kix.conv(%grown, %w, padding = 1)
  kix.output %y
}

kix.problem @one_window version 1 axes(n = 13) {
  %x = kix.input f32[2, 4, n, 5, 4] normal(0, 1)
  %w = kix.parameter "w" f32[5, 4, 3, 3, 3] normal(0, 0.1)
  %sums = kix.conv(%x, %w)
  %y = kix.pool max(%sums, window = 2)
  kix.output %y
}

// One window, which no tile can hold, since dilated planes cannot be folded.
kix.problem @window_of_dilated_planes version 1 axes(n = 13) {
  %x = kix.input f32[n, 17, 7, 2, 5] normal(0, 1)
  %w = kix.parameter "w" f32[40, 17, 3, 1, 2] normal(0, 0.1)
  %sums = kix.conv(%x, %w, stride = [1, 1, 2], padding = [1, 0, 0], dilation = [2, 1, 1])
  %y = kix.pool max(%sums, window = [3, 2, 2])
  kix.output %y
}
