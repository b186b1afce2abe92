kix.problem @conv3d version 1
    axes(batch = 128, inputs = 3, outputs = 16, depth = 16, height = 64, width = 64,
         taps = 3, stride = 1, padding = 0) {
  %x = kix.input f32[batch, inputs, depth, height, width]
  %weight = kix.parameter "weight" f32[outputs, inputs, taps, taps, taps] uniform(-0.1, 0.1)
  %bias = kix.parameter "bias" f32[outputs] uniform(-0.1, 0.1)
  %sums = kix.conv(%x, %weight, %bias, stride = stride, padding = padding)
  %y = kix.elementwise relu(%sums)
  kix.output %y
}
