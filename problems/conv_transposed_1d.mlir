// KernelBench level 1, problem 64: nn.ConvTranspose1d with stride 1, no padding and no bias.
kix.problem @conv_transposed_1d version 1
    axes(batch_size = 64, in_channels = 128, out_channels = 128, kernel_size = 3, length = 65536) {
  %x = kix.input f32[batch_size, in_channels, length] uniform(0, 1)
  %weight = kix.parameter "conv1d_transpose.weight" f32[in_channels, out_channels, kernel_size]
      uniform(-1 / sqrt(out_channels * kernel_size), 1 / sqrt(out_channels * kernel_size))

  %y = kix.conv_transpose(%x, %weight)
  kix.output %y
}
