kix.problem @conv2d version 1
    axes(batch = 128, inputs = 64, outputs = 128, height = 128, width = 128,
         taps = 3, stride = 1, padding = 0) {
  %x = kix.input f32[batch, inputs, height, width]
  %weight = kix.parameter "weight" f32[outputs, inputs, taps, taps] uniform(-0.1, 0.1)
  %bias = kix.parameter "bias" f32[outputs] uniform(-0.1, 0.1)
  %sums = kix.conv(%x, %weight, %bias, stride = stride, padding = padding)
  %y = kix.elementwise relu(%sums)
  kix.output %y
}
