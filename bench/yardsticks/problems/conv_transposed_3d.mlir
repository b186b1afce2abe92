kix.problem @conv_transposed_3d version 1
    axes(batch = 16, inputs = 32, outputs = 64, depth = 16, height = 32, width = 32,
         taps = 3, stride = 2, padding = 1, extra = 1) {
  %x = kix.input f32[batch, inputs, depth, height, width]
  %weight = kix.parameter "weight" f32[inputs, outputs, taps, taps, taps] uniform(-0.1, 0.1)
  %bias = kix.parameter "bias" f32[outputs] uniform(-0.1, 0.1)
  %sums = kix.conv_transpose(%x, %weight, %bias, stride = stride, padding = padding,
      output_padding = extra)
  %y = kix.elementwise relu(%sums)
  kix.output %y
}
