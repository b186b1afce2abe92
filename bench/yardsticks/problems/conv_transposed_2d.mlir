kix.problem @conv_transposed_2d version 1
    axes(batch = 128, inputs = 64, outputs = 64, height = 128, width = 128,
         taps = 3, stride = 2, padding = 1, extra = 1) {
  %x = kix.input f32[batch, inputs, height, width]
  %weight = kix.parameter "weight" f32[inputs, outputs, taps, taps] uniform(-0.1, 0.1)
  %bias = kix.parameter "bias" f32[outputs] uniform(-0.1, 0.1)
  %sums = kix.conv_transpose(%x, %weight, %bias, stride = stride, padding = padding,
      output_padding = extra)
  %y = kix.elementwise relu(%sums)
  kix.output %y
}
