kix.problem @depthwise_conv version 1 axes(batch = 16, channels = 64, side = 128) {
  %x = kix.input f32[batch, channels, side, side]
  %weight = kix.parameter "weight" f32[channels, 1, 3, 3] uniform(-0.3, 0.3)
  %y = kix.conv(%x, %weight, padding = 1, groups = channels)
  kix.output %y
}
