// A padded 3x3 convolution whose input, weight and output all have their channels last.
kix.problem @conv_channels_last version 1 axes(batch = 32, side = 56, channels = 128) {
  %x = kix.input f32[batch, side, side, channels]
  %weight = kix.parameter "weight" f32[channels, 3, 3, channels] uniform(-0.1, 0.1)
  %image = kix.permute(%x, order = [0, 3, 1, 2])
  %filters = kix.permute(%weight, order = [0, 3, 1, 2])
  %sums = kix.conv(%image, %filters, padding = 1)
  %y = kix.permute(%sums, order = [0, 2, 3, 1])
  kix.output %y
}
