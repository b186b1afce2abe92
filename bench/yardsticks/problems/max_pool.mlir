kix.problem @max_pool version 1 axes(batch = 32, channels = 64, side = 112) {
  %x = kix.input f32[batch, channels, side, side]
  %y = kix.pool max(%x, window = 3, stride = 2, padding = 1)
  kix.output %y
}
