kix.problem @channel_moments version 1 axes(batch = 64, channels = 96, side = 56) {
  %x = kix.input f32[batch, channels, side, side]
  %mean = kix.reduction mean(%x, axes = [0, 2, 3])
  %variance = kix.reduction var(%x, axes = [0, 2, 3], correction = 0)
  kix.output %mean, %variance
}
